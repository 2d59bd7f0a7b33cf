"""A fitted mixed model's predictions."""

from typing import NamedTuple

import numpy as np
from scipy import special

from betahat.numerics.blocks import row_products
from betahat.numerics.columns import Affine
from betahat.numerics.families import make_family
from betahat.plugin import Contributions, Flag, Grouping, Indices, Matrix, Prediction, Rows, State, Vector, quoted
from betahat_plugins.linear.predictor import LinearPredictor
from betahat_plugins.mixed.uncertainty import StoredFactor


class _Term(NamedTuple):
    name: str
    groups: int
    centre: Vector
    loading: Matrix  # from the centred columns to those that multiply u
    effects: Matrix
    firsts: Indices

    def effect(self, grouping: Grouping) -> Vector:
        return np.asarray(np.add.reduce((grouping.matrix - self.centre) * self.effects[grouping.codes], axis=1))


class MixedPredictor:
    def __init__(self, state: State) -> None:
        self._fixed, self._link = LinearPredictor(state), make_family(state["family"]).link
        self._terms = [_Term(**term) for term in state["terms"]]
        self._reasons = [f"{quoted(term.name)} is a new group, so its effect is taken as 0" for term in self._terms]
        self._sigma, self._df = state["sigma"], state["df"]
        self._root = Affine(state["root"][0], state["centre"], state["root"][1:], state["far"])
        if joint := state["joint"]:
            self._factor, self._coupling = StoredFactor(joint), joint["coupling"]

    def predict(self, rows: Rows) -> Prediction:
        eta, flags = self._fixed.eta(rows), self._fixed.flags(rows)
        for term, grouping, reason in zip(self._terms, rows.groupings, self._reasons, strict=True):
            eta += term.effect(grouping)
            flags.append(Flag("extrapolated", reason, grouping.codes < 0))
        columns = {"mean": self._link.mean(eta)}
        if rows.interval:
            error, reach = self._interval(rows)
            columns["std_error"] = error * self._link.slope(eta)
            columns["lower"], columns["upper"] = self._link.mean(eta - reach), self._link.mean(eta + reach)
        return Prediction(columns, flags)

    def contributions(self, rows: Rows) -> Contributions | None:
        others: dict[str, Vector] = {}
        for term, grouping in zip(self._terms, rows.groupings, strict=True):
            others[term.name] = others.get(term.name, 0.0) + term.effect(grouping)
        fixed = self._fixed.contributions(rows)
        return fixed and fixed._replace(others=others)

    def _interval(self, rows: Rows) -> tuple[Vector, Vector]:
        """The standard error of η, and the interval's half-width."""
        turned, places, values, between = self._root.of(rows.matrix), [], [], []
        for term, grouping in zip(self._terms, rows.groupings, strict=True):
            loaded, firsts = row_products(grouping.matrix - term.centre, term.loading), term.firsts[grouping.codes]
            known = (firsts >= 0)[:, None]
            between.append((np.vecdot(loaded, loaded) * (firsts < 0), term.groups - 1))
            places.append((firsts[:, None] + np.arange(len(term.centre))) * known)
            values.append(loaded * known)
            for place, value in zip(places[-1].T, values[-1].T, strict=True):
                turned -= value[:, None] * self._coupling[place]
        # From here on, variances are in units of sigma².
        turned /= self._sigma
        fixed = np.vecdot(turned, turned)
        within = self._factor.variances(np.hstack(places), np.hstack(values)) if places else np.zeros(len(fixed))
        error, tail = self._sigma * np.sqrt(fixed + within), (1 - rows.level) / 2
        if self._df is None:
            return error, -special.ndtri(tail) * error
        predicting = rows.interval == "prediction"
        parts = [(fixed, self._df["fixed"]), (within + predicting, self._df["within"]), *between * predicting]
        total = np.add.reduce([variance for variance, _ in parts])
        # Welch and Satterthwaite's degrees of freedom for a sum of variances.
        df = 1 / np.add.reduce([np.square(variance / total) / own for variance, own in parts])
        return error, np.where(total > 0, -special.stdtrit(df, tail) * self._sigma * np.sqrt(total), 0.0)
