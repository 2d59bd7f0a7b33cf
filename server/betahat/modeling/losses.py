"""How far predictions are from the truth, for every model of a sweep at once."""

import numpy as np

from betahat.design.encoding import Encoder
from betahat.errors import Refusal, listed, quoted
from betahat.modeling.decision import Costs, Decider, loss_matrix
from betahat.modeling.problem import Observed, Problem
from betahat.numerics.arrays import Codes, Matrix, Vector
from betahat.numerics.families import make_family
from betahat.numerics.ranks import placements
from betahat.plugin import Rows, Sweep

_BLOCK_CELLS = 1 << 20


class Loss:
    def __init__(self, problem: Problem, costs: Costs | None = None) -> None:
        self._outcome = outcome = problem.learned.recipe.outcome
        if not outcome.label:
            raise Refusal("UNSUPPORTED", "a loss needs a response, so there are no paths or folds without one")
        self._family, self._reserve = problem.estimator.family(problem.params), problem.workspace.reserve
        self._decider, self._costs = Decider(outcome), costs
        plain = self._family in (None, "gaussian")
        if outcome.classes:
            choices = ["misclassification", "deviance"] + ["brier", "auc"] * (len(outcome.classes) == 2)
        else:
            choices = ["mse", "mae", "deviance"]
        self.name = problem.spec.loss or (choices[0] if plain or costs else "deviance")
        if costs and self.name != "misclassification":
            raise Refusal("INVALID_OPTION", f"`costs` need classes and the loss `misclassification`, not {self.name}")
        self._losses = loss_matrix(outcome.classes, costs)
        if self.name not in choices:
            raise Refusal(
                "INVALID_OPTION",
                f"`loss` is {quoted(self.name)}, but for the response {quoted(outcome.label)} it must be one of "
                f"{listed(choices)}",
            )
        self.is_squared_error = not outcome.classes and (self.name == "mse" or (self.name == "deviance" and plain))

    def known_total(self, sweep: Sweep) -> Vector | None:
        """Each model's weighted sum of losses on its training rows, if the sweep has that at hand."""
        if self.is_squared_error:
            return sweep.rss
        return sweep.deviance if self.name == "deviance" else None

    def of(self, sweep: Sweep, models: int, rows: Observed, encoder: Encoder) -> Vector:
        """Each model's weighted mean loss on the rows. NaN where a model cannot predict one of them."""
        count = len(rows.weights)
        if self.name == "auc":
            self._reserve(40 * models * count)
            events = rows.response == 1
            if events.all() or not events.any():
                raise Refusal("INVALID_OPTION", "the `auc` loss needs both classes in every fold; use fewer `folds`")
            weights = rows.weights[events]
            scores = self._probabilities(sweep, rows, encoder)[:, :, 1]
            return np.array([1 - np.average(placements(one, events, rows.weights), weights=weights) for one in scores])
        step = max(_BLOCK_CELLS // (models * max(len(self._outcome.classes), 1)), 1)
        blocks = (rows.take(slice(start, start + step)) for start in range(0, count, step))
        return np.asarray(sum(self._by_row(sweep, one, encoder) @ one.weights for one in blocks) / rows.weights.sum())

    def _by_row(self, sweep: Sweep, rows: Observed, encoder: Encoder) -> Matrix:
        y = rows.response
        if self.name == "misclassification":
            return self._misclassified(sweep, rows.encoded(encoder), y)
        if self._outcome.classes:
            truth = self._probabilities(sweep, rows, encoder)[:, np.arange(len(y)), y]
            return np.asarray((1 - truth) ** 2 if self.name == "brier" else -2 * np.log(truth))
        mean = sweep.predict(rows.encoded(encoder))["mean"]
        if self.name == "mae":
            return np.asarray(np.abs(mean - y))
        return make_family("gaussian" if self.is_squared_error else self._family or "").unit_deviance(y, mean)

    def _misclassified(self, sweep: Sweep, rows: Rows, y: Codes) -> Matrix:
        if not self._costs and (scores := sweep.class_scores(rows)) is not None:
            return _missed(scores, y)
        arrays = sweep.predict(rows)
        if not self._costs and (scores := arrays.get("probability", arrays.get("class_score"))) is not None:
            return _missed(scores, y)
        flat = {name: values.reshape(-1, *values.shape[2:]) for name, values in arrays.items()}
        labels, columns = self._decider.decide(flat, self._costs)
        assert labels is not None
        losses = self._losses[y, labels.reshape(-1, len(y))]
        return np.where(np.isnan(next(iter(columns.values()))).reshape(losses.shape), np.nan, losses)

    def _probabilities(self, sweep: Sweep, rows: Observed, encoder: Encoder) -> Matrix:
        """By model, row and class."""
        arrays = sweep.predict(rows.encoded(encoder))
        if "probability" in arrays:
            return arrays["probability"]
        if "mean" not in arrays:
            raise Refusal("UNSUPPORTED", f"the {quoted(self.name)} loss needs probabilities, and this model gives none")
        pair = [1 - arrays["mean"], arrays["mean"]]
        return np.stack(pair if self._outcome.event else pair[::-1], axis=-1)


def _missed(scores: Matrix, y: Codes) -> Matrix:
    """1 where the first of the highest scores is not the true class's. `argmax` is slow along so short an axis."""
    highest, labels = scores[..., 0], np.zeros(scores.shape[:-1], np.int16)
    for code in range(1, scores.shape[-1]):
        np.maximum(labels, (scores[..., code] > highest) * np.int16(code), out=labels)
        highest = np.maximum(highest, scores[..., code])
    missed: Matrix = (labels != y).astype(float)
    missed[np.isnan(highest)] = np.nan
    return missed
