"""The fits along a grid of one parameter, where an estimator can share work among them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from betahat.numerics.arrays import Vector
from betahat.plugin.inputs import Rows, Training
from betahat.plugin.results import Table


class Sweep(ABC):
    """A model for each value of a grid, in the grid's order. The host does the folds and the losses."""

    # The columns that the path's table gets, such as `df`, each with a value for each model.
    columns: dict[str, Vector]
    # Each model's weighted residual sum of squares, if that is known without predicting the training rows.
    rss: Vector | None = None
    # Likewise its weighted deviance, in the estimator's `family`; for classes, -2 times the log-likelihood.
    deviance: Vector | None = None
    # Only from `fit_folds`: each model's weighted residual sum of squares on the fold left out, if that is known.
    held_out_rss: Vector | None = None
    # Sentences for the path's report, such as why it ends early.
    notes: Sequence[str] = ()

    @abstractmethod
    def predict(self, rows: Rows) -> dict[str, NDArray[Any]]:
        """As in `Prediction`, with a first axis for the models: `mean`, `probability` or `class_score`."""

    def class_scores(self, rows: Rows) -> NDArray[Any] | None:
        """By model, row and class, anything cheaper that ranks the classes as `predict` does. NaN for no answer."""
        return None

    def coefficients(self, training: Training) -> Table | None:
        """For a linear model: `step` (from 1), `term` and `estimate`, with zeros left out."""
        return None
