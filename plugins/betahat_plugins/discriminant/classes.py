"""What the discriminants share: Bayes' rule, and the parts of a report that describe the classes."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from betahat.numerics.blocks import EXACT_BATCH_ROWS, map_blocks, row_products
from betahat.plugin import (
    Estimator,
    Indices,
    Mask,
    Matrix,
    Refusal,
    Report,
    Response,
    Rows,
    Sweep,
    Table,
    Training,
    Vector,
    listed,
    quoted,
)
from betahat.plugin.priors import PriorParams, log_priors
from betahat_plugins.discriminant.scatter import Scatter

# Up to this squared distance from the origin, scores that are linear about it keep ten decimals.
_NEAR = 1e6

T = TypeVar("T")
P = TypeVar("P", bound=PriorParams)


class Discriminant(Estimator[P]):
    def response(self, params: P) -> Response:
        return Response.CLASSES


def posterior(logits: NDArray[Any]) -> NDArray[Any]:
    """Turns their logarithms, less any constant, into probabilities along the last axis.

    NumPy is slow to reduce a short axis that lies innermost, so for many rows it should not.
    """
    logits -= np.maximum.reduce(logits, axis=-1, keepdims=True)
    np.exp(logits, out=logits)
    logits /= np.add.reduce(logits, axis=-1, keepdims=True)
    return logits


class Spheres:
    """Bayes' rule for normal classes of unit covariance. It squares no row, so none is too far away for it."""

    def __init__(self, means: Matrix, priors: Vector) -> None:
        self._means, self._log_priors = means, log_priors(priors)
        lengths = np.vecdot(means, means)
        self._levels, self._far_apart = self._log_priors - lengths / 2, lengths.max() > _NEAR

    @functools.cached_property
    def _levels_about_each(self) -> Matrix:
        gaps = np.array([np.square(self._means - mean).sum(axis=1) for mean in self._means])
        return np.asarray(self._log_priors - gaps / 2)

    def _products(self, points: Matrix) -> Matrix:
        """Many rows come out as `posterior` wants them."""
        return (self._means @ points.T).T if len(points) > EXACT_BATCH_ROWS else row_products(points, self._means.T)

    def logits(self, points: Matrix) -> Matrix:
        """For `posterior`."""
        logits = self._products(points)
        logits += self._levels
        if self._far_apart:
            # A distant class would drown the contest between near ones, so measure again from the likeliest.
            likeliest = logits.argmax(axis=1)
            logits = self._products(points - self._means[likeliest]) + self._levels_about_each[likeliest]
        return logits


class SphereSweep(Sweep):
    """Models that each end in `Spheres`."""

    @abstractmethod
    def class_scores(self, rows: Rows) -> NDArray[Any]:
        """The logits, in an array from `blank_scores`."""

    def predict(self, rows: Rows) -> dict[str, NDArray[Any]]:
        scores = self.class_scores(rows)
        map_blocks(lambda models: posterior(scores[models]), len(scores), scores[0].size)
        return {"probability": scores}


def blank_scores(models: int, rows: int, classes: int) -> NDArray[Any]:
    """By model, row and class, but with each class's together in memory."""
    return np.full((classes, models, rows), np.nan).transpose(1, 2, 0)


def shared(training: Training, name: str, make: Callable[[], T]) -> T:
    """Made once for these rows."""
    if name not in training.scratch:
        training.scratch[name] = make()
    return cast("T", training.scratch[name])


def without_each(training: Training, folds: Iterable[Indices]) -> Iterator[Vector]:
    """The weights with each fold's set to 0 in turn, which leaves its rows out without copying the rest."""
    for fold in folds:
        weights = training.weights.copy()
        weights[fold] = 0.0
        yield weights


def check_varying(scatter: Scatter) -> None:
    if scatter.counts.max() < 2:
        raise Refusal("TOO_FEW_ROWS", "every class has one row, so nothing shows how rows vary within a class")
    if scatter.constant.all():
        raise Refusal("CONSTANT_COLUMNS", "every column is constant, so nothing tells the classes apart")


def separation(names: Sequence[str], separating: Mask, remedy: str) -> Refusal:
    return Refusal(
        "SINGULAR",
        f"some columns differ between the classes and are constant within each: {named(names, separating)}; "
        f"take out whatever gives the answer away, or else {remedy}",
    )


def notes_on_faults(over: str, grid: Sequence[float], faults: Sequence[Refusal | None]) -> list[str]:
    """Says why some values of a grid have no model. If none has one, that is a refusal."""
    failed = [(value, fault) for value, fault in zip(grid, faults, strict=True) if fault]
    if len(failed) == len(grid):
        raise failed[0][1]
    values = ", ".join(f"{value:g}" for value, _ in failed)
    return [f"There is no model where {quoted(over)} is {values}, since {failed[0][1]}."] if failed else []


def named(names: Sequence[str], chosen: Mask) -> str:
    return listed(names[place] for place in np.flatnonzero(chosen).tolist())


def by_class(training: Training, heading: str, values: Matrix) -> Table:
    return {f"{heading}[{name}]": row for name, row in zip(training.classes, values, strict=True)}


def describe(training: Training, names: Sequence[str], priors: Vector, means: Matrix, constant: Mask) -> Report:
    classes: Table = {"class": training.classes, "n": np.bincount(training.response), "prior": priors}
    tables = {"classes": classes, "means": {"term": names, **by_class(training, "mean", means)}}
    return Report({}, tables, [f"Constant, and so left out: {named(names, constant)}."] if constant.any() else [])
