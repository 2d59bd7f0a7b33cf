"""Histograms of a model's inputs and output, and how far new rows' have moved from the training rows'."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from betahat.design.recipe import Inputs
from betahat.design.verdicts import REFUSED
from betahat.modeling.manifest import Profile
from betahat.modeling.prediction import Answers
from betahat.numerics.arrays import Codes, Indices, Matrix, Vector

OUTPUT = "(output)"
# Of each kind, numeric and categorical. Every one is a series in the metrics.
_MOST_WATCHED = 50
_MOST_BINS, _LEAST_IN_A_BIN = 10, 20


class Watched:
    """One number for each watched input: its value, a block's mean, or a level's place. Groups are left out."""

    def __init__(self, inputs: Inputs) -> None:
        self._widths = np.array(inputs.widths[:_MOST_WATCHED], np.intp)
        self._categories = [place for place, one in enumerate(inputs.categories) if not one.is_group][:_MOST_WATCHED]
        categories = [inputs.categories[place].name for place in self._categories]
        self.names = [*inputs.names[:_MOST_WATCHED], *categories, OUTPUT]
        self.cells = int(self._widths.sum())

    def values(self, numbers: Matrix, codes: Sequence[Codes], answers: Answers, rows: slice | Indices) -> Matrix:
        """A row for each of those rows that was not refused."""
        means = numbers[rows, : self.cells]
        if self.cells > len(self._widths):
            means = np.add.reduceat(means, self._widths.cumsum() - self._widths, axis=1) / self._widths
        columns = answers.numbers
        output = columns.get("mean", answers.labels[1] if answers.labels else next(iter(columns.values())))
        values: Matrix = np.column_stack([means, *(codes[place][rows] for place in self._categories), output[rows]])
        return values if answers.status is None else values[answers.status[rows] != REFUSED]


def learn_profile(values: Matrix) -> Profile | None:
    bins = min(len(values) // _LEAST_IN_A_BIN, _MOST_BINS)
    if bins < 2:
        return None
    ordered, ranks = np.sort(values.T, axis=1), np.arange(1, bins) * len(values) // bins
    # Between two rows, so that an edge is no one patient's value.
    edges = (ordered[:, ranks - 1] + ordered[:, ranks]) / 2
    return Profile(edges, histograms(edges, values))


def histograms(edges: Matrix, values: Matrix) -> Matrix:
    """A value that equals an edge has a bin of its own, which keeps apart the few values of a discrete column."""
    size, places = 2 * edges.shape[1] + 1, np.zeros(values.shape, np.int8)
    for edge in edges.T:
        places += values > edge
        places += values >= edge
    cells = (places + size * np.arange(len(edges))).ravel()
    return np.bincount(cells, minlength=size * len(edges)).reshape(len(edges), size).astype(float)


def stability_indices(then: Matrix, now: Matrix) -> Vector:
    """Each row's population stability index, less what chance gives one pair in 20 of samples of these sizes."""
    used = (then > 0) | (now >= 0.5)
    before, after = (np.where(used, counts + 0.5, 0.0) for counts in (then, now))
    sizes = [counts.sum(axis=1, keepdims=True) for counts in (before, after)]
    before, after = before / sizes[0], after / sizes[1]
    index = ((after - before) * np.log(np.divide(after, before, where=used, out=np.ones_like(after)))).sum(axis=1)
    chance = special.chdtri(np.maximum(used.sum(axis=1) - 1, 1), 0.05) * (1 / sizes[0] + 1 / sizes[1])[:, 0]
    return np.asarray(np.maximum(index - chance, 0.0))
