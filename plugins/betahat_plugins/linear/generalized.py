"""What `glm` and `gam` both do with a family and its link: check them, predict through them and comment on them."""

import numpy as np
from scipy import special

from betahat.numerics.families import Binomial, Family, NegativeBinomial, Poisson, make_family, whole
from betahat.plugin import Flag, Prediction, Rows, State, Training, Vector, listed, quoted
from betahat_plugins.linear.inference import quantile
from betahat_plugins.linear.predictor import LinearPredictor


def check_link(family: str, link: str | None, links: tuple[str, ...]) -> None:
    if link is not None and link not in links:
        raise ValueError(f"the {family} family has no `link` {quoted(link)}; it has {listed(links)}")


class LinkedModel:
    """Turns a linear predictor into means and their intervals."""

    def __init__(self, predictor: LinearPredictor, state: State) -> None:
        family = make_family(state["family"], state["link"])
        valid = family.predictor_range()
        self.predictor, self._link = predictor, family.link
        self._valid = valid if np.isfinite(valid).any() else None  # the range of η, if it has an end

    def predict(self, rows: Rows) -> Prediction:
        eta, flags = self.predictor.eta(rows), self.predictor.flags(rows)
        link = self._link
        columns = {"mean": link.mean(eta)}
        if self._valid:
            outside = (eta <= self._valid[0]) | (eta >= self._valid[1])
            flags.append(Flag("refused", f"the {quoted(link.name)} link gives this row an impossible mean", outside))
        if rows.interval:
            error = self.predictor.std_error(rows)
            reach = quantile(rows.level, np.inf) * error
            low, high = eta - reach, eta + reach
            if self._valid:
                low, high = np.maximum(low, self._valid[0]), np.minimum(high, self._valid[1])
            elif link.name == "inverse":
                # The mean jumps from one infinity to the other at 0, so the interval stops there.
                low, high = np.where((eta > 0) & (low < 0), 0.0, low), np.where((eta < 0) & (high > 0), -0.0, high)
            low, high = link.mean(low), link.mean(high)
            columns["std_error"] = error * np.abs(link.slope(eta))
            columns["lower"], columns["upper"] = np.minimum(low, high), np.maximum(low, high)
        return Prediction(columns, flags)


def ratio_name(family: Family) -> str | None:
    if family.link.name == "log":
        return "risk_ratio" if isinstance(family, Binomial) else "rate_ratio" if family.discrete else "mean_ratio"
    return "odds_ratio" if family.link.name == "logit" else None


def count_notes(
    training: Training, family: Family, y: Vector, dispersion: float, df: float, robust: bool = False
) -> list[str]:
    """For a family whose dispersion is fixed. `robust` errors do not rely on that."""
    name, notes = quoted(training.response_name), []
    if isinstance(family, NegativeBinomial):
        if np.isinf(family.theta):
            notes.append(f"{name} varies no more than a Poisson count, so theta is infinite: this is the Poisson fit.")
    elif not training.classes and not robust and special.chdtrc(df, dispersion * df) < 0.01:
        other = "quasipoisson or negative_binomial" if isinstance(family, Poisson) else "quasibinomial"
        notes.append(
            f"Overdispersion: the Pearson dispersion of {name} is {dispersion:.3g}, but the standard errors assume 1 "
            f"and are too small. Consider the {other} family."
        )
    if isinstance(family, Poisson) and not whole(y):
        notes.append(f"{name} holds fractions, though this family is for counts.")
    if (
        isinstance(family, Binomial)
        and not training.classes
        and np.abs(np.sin(np.pi * y * training.weights)).max() > 0.1
    ):
        notes.append(f"{name} times the weights is not a whole number of successes. The weights must be the trials.")
    return notes
