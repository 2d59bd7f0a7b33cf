"""From an estimator's arrays to the columns that callers see, with the class of least expected loss."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.design.recipe import Outcome
from betahat.errors import Refusal, listed, quoted
from betahat.numerics.arrays import Codes, Matrix, Vector

# The loss for each pair of a true and a predicted class.
Costs = Mapping[tuple[str, str], float]
# Made once, since NumPy is slow to convert Python's own.
_ONE, _CODE = np.array(1.0), np.dtype(np.int32)
_ONE_LABEL = np.array([0], _CODE), np.array([1], _CODE)


class Decider:
    def __init__(self, outcome: Outcome) -> None:
        self._classes, self._event = outcome.classes, outcome.event
        self._probabilities = [f"probability[{name}]" for name in outcome.classes]

    def decide(self, arrays: dict[str, NDArray[Any]], costs: Costs | None) -> tuple[Codes | None, dict[str, Vector]]:
        """Each row's class, if the model has classes, and the numeric columns. A tie goes to the first class."""
        columns: dict[str, Vector] = {}
        labels = None
        if "probability" in arrays:
            probabilities = arrays.pop("probability")
            labels = probabilities.argmax(axis=1)
            columns = dict(zip(self._probabilities, probabilities.T, strict=True))
            if self._event is not None:
                columns["mean"] = probabilities[:, self._event]
        elif "class_score" in arrays:
            scores = arrays.pop("class_score")
            labels = scores.argmax(axis=1)
            columns = {f"score[{name}]": score for name, score in zip(self._classes, scores.T, strict=True)}
        elif self._event is not None:
            mean = arrays["mean"]
            first, second = (_ONE - mean, mean) if self._event else (mean, _ONE - mean)
            labels = _ONE_LABEL[second.item() > first.item()] if len(mean) == 1 else second > first
            columns = {self._probabilities[0]: first, self._probabilities[1]: second}
        if costs:
            labels = self._least_loss(columns, costs)
        for name, values in arrays.items():
            if values.ndim == 1:
                columns[name] = values
            else:
                columns |= {f"{name}[{place}]": column for place, column in enumerate(values.T, 1)}
        return None if labels is None else labels.astype(_CODE, copy=False), columns

    def _least_loss(self, columns: dict[str, Vector], costs: Costs) -> NDArray[np.intp]:
        if not self._classes or self._probabilities[0] not in columns:
            raise Refusal("UNSUPPORTED", "`costs` need class probabilities, and this model gives none")
        probabilities = np.column_stack([columns[name] for name in self._probabilities])
        return np.asarray((probabilities @ loss_matrix(self._classes, costs)).argmin(axis=1))


def loss_matrix(classes: Sequence[str], costs: Costs | None) -> Matrix:
    """By true and by predicted class."""
    losses: Matrix = 1 - np.eye(len(classes))
    places = {name: place for place, name in enumerate(classes)}
    for pair, cost in (costs or {}).items():
        for name in pair:
            if name not in places:
                raise Refusal("INVALID_OPTION", f"`costs` name {quoted(name)}; the classes are {listed(places)}")
        if not np.isfinite(cost):
            raise Refusal("INVALID_OPTION", f"`costs` has no finite value for {listed(pair)}")
        losses[places[pair[0]], places[pair[1]]] = cost
    return losses
