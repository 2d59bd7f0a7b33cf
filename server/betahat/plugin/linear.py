"""What estimators with a linear predictor share: their responses, sweeps, states and predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from betahat.errors import Refusal, listed, quoted
from betahat.numerics.arrays import Indices, Matrix, Vector
from betahat.numerics.blocks import map_blocks
from betahat.numerics.columns import Affine, Moments
from betahat.numerics.families import FAMILIES, Binomial, make_family
from betahat.plugin.contract import Estimator, P, Response
from betahat.plugin.inputs import Rows, Training
from betahat.plugin.results import Contributions, Fit, Prediction, Report, State, Table
from betahat.plugin.sweeps import Sweep


def family_response(family: str) -> Response:
    if family == "multinomial":
        return Response.CLASSES
    if issubclass(FAMILIES[family], Binomial):
        return Response.NUMBER | Response.CLASSES | Response.ZERO_ONE | Response.EVENT
    return Response.NUMBER


def checked_response(training: Training, family_name: str) -> Vector:
    """The response as numbers that the family allows, with 1 for the event of two classes."""
    family, name = make_family(family_name), quoted(training.response_name)
    if len(training.classes) > 2:
        raise Refusal(
            "WRONG_RESPONSE",
            f"the response {name} has the classes {listed(training.classes)}, but the {family_name} family takes two; "
            "use the `multinomial` family",
        )
    y: Vector = np.asarray(training.response == training.event, float) if training.classes else training.response
    allowed = family.allows_response(y)
    if not allowed.all():
        row = int(allowed.argmin())
        raise Refusal(
            "WRONG_RESPONSE",
            f"row {training.row_numbers[row]}: the response {name} is {y[row]:g}, but for the {family_name} family "
            f"it must be {family.domain}",
        )
    if family.discrete and (not y.any() or np.all(y == family.highest)):
        raise Refusal("ONE_CLASS", f"the response {name} is the same in every row")
    return y


def _respond(family: str, eta: NDArray[Any]) -> dict[str, NDArray[Any]]:
    if family == "multinomial":
        return {"probability": special.softmax(eta, axis=-1)}
    return {"mean": eta if family == "gaussian" else make_family(family).link.mean(eta)}


@dataclass
class LinearSweep(Sweep):
    """Each model's η is level + (x - centre) × slopes + offset, in the data's own units, under the default link.

    For the multinomial, `levels` and `slopes` have a last axis for the classes.
    """

    moments: Moments  # of every column
    used: Indices  # in order, the columns that have a slope in any model
    levels: NDArray[Any]  # by model
    slopes: NDArray[Any]  # by model and used column
    columns: dict[str, Vector] = field(default_factory=dict)
    family: str = "gaussian"
    rss: Vector | None = None
    notes: Sequence[str] = ()
    deviance: Vector | None = None
    held_out_rss: Vector | None = None

    def predict(self, rows: Rows) -> dict[str, NDArray[Any]]:
        centre, slopes = self.moments.centre[self.used], np.moveaxis(self.slopes, 1, -1)
        flat, eta = slopes.reshape(self.levels.size, len(self.used)), np.empty((self.levels.size, len(rows.matrix)))
        used = slice(None) if len(self.used) == rows.matrix.shape[1] else self.used

        def fill(run: slice) -> None:
            np.add(flat @ (rows.matrix[run, used] - centre).T, self.levels.reshape(-1, 1), out=eta[:, run])

        map_blocks(fill, len(rows.matrix), len(centre))
        eta = eta.reshape(*self.levels.shape, len(rows.matrix))
        if rows.offset is not None:
            eta += rows.offset
        return _respond(self.family, np.moveaxis(eta, -1, 1))

    def coefficients(self, training: Training) -> Table:
        estimates = self._estimates(slice(None))
        shown = estimates != 0
        names = np.array(["(Intercept)", *training.column_names], object)[np.append(0, 1 + self.used)]
        # Each lies along its own axis: the models, the columns and any classes.
        labels = [np.arange(1.0, len(shown) + 1), names, np.array(training.classes, object)][: shown.ndim]
        step, term, *classes = (np.broadcast_to(along, shown.shape)[shown] for along in np.ix_(*labels))
        table: Table = {"step": step} | ({"class": classes[0].tolist()} if classes else {})
        return table | {"term": term.tolist(), "estimate": estimates[shown]}

    def fit(self, training: Training, step: int = 0, zeros: bool = True) -> Fit:
        """One of the models, with its `coefficients` table, and its entries in `columns` as stats."""
        active = np.flatnonzero(self.slopes[step].reshape(len(self.used), self.levels[step].size).any(axis=1))
        used = self.used[active]
        estimates = np.zeros((1 + len(training.column_names), *self.levels.shape[1:]))
        estimates[np.append(0, 1 + self.used)] = self._estimates(slice(step, step + 1))[0]
        shown = np.arange(len(estimates)) if zeros else np.append(0, 1 + used)
        names = ["(Intercept)", *training.column_names]
        terms = [names[place] for place in shown.tolist()]
        table: Table = {"term": terms, "estimate": estimates[shown]}
        if self.family == "multinomial":
            classes = [name for name in training.classes for _ in terms]
            table = {"class": classes, "term": terms * len(training.classes), "estimate": estimates[shown].T.ravel()}
        state = {
            "family": self.family,
            "used": None if len(used) == len(training.column_names) else used,
            "level": np.asarray(self.levels[step]),
            "centre": self.moments.centre[used],
            "slopes": self.slopes[step][active],
            "far": Moments(self.moments.centre[used], self.moments.spread[used]).far,
        }
        stats = {name: float(values[step]) for name, values in self.columns.items()}
        return Fit(state, Report(stats, {"coefficients": table}))

    def _estimates(self, steps: slice) -> NDArray[Any]:
        intercepts = self.levels[steps] - np.tensordot(self.slopes[steps], self.moments.centre[self.used], (1, 0))
        if self.family == "multinomial":
            # They are reported to sum to zero, as glmnet's are. Moving the levels themselves could cost digits.
            intercepts -= intercepts.mean(axis=1, keepdims=True)
        return np.concatenate([intercepts[:, None], self.slopes[steps]], axis=1)


class LinearModel(NamedTuple):
    """The state that `LinearSweep.fit` makes, ready to predict."""

    family: str
    used: Indices | None
    predictor: Affine

    @classmethod
    def of(cls, state: State) -> "LinearModel":
        return cls(
            state["family"], state["used"], Affine(state["level"], state["centre"], state["slopes"], state["far"])
        )

    def predict(self, rows: Rows) -> dict[str, Matrix]:
        eta = self.predictor.of(rows.matrix if self.used is None else rows.matrix[:, self.used])
        return _respond(self.family, eta if rows.offset is None else eta + rows.offset)

    def contributions(self, rows: Rows) -> Contributions | None:
        if self.family == "multinomial":
            return None
        parts, used = np.zeros(rows.matrix.shape), slice(None) if self.used is None else self.used
        parts[:, used] = self.predictor.parts(rows.matrix[:, used])
        return Contributions(float(self.predictor.level), parts)


class LinearEstimator(Estimator[P]):
    """For an estimator whose `fit` ends in `LinearSweep.fit`."""

    def prepare(self, state: State) -> LinearModel:
        return LinearModel.of(state)

    def predict(self, model: LinearModel, rows: Rows) -> Prediction:
        return Prediction(model.predict(rows))

    def contributions(self, model: LinearModel, rows: Rows) -> Contributions | None:
        return model.contributions(rows)
