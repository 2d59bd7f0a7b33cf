"""What a version has been asked: its rows by status, and their drift. Only counts outlast a second."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from betahat.design.verdicts import OK, STATUSES
from betahat.modeling.drift import Watched, histograms, stability_indices
from betahat.modeling.manifest import Manifest
from betahat.modeling.prediction import Answers
from betahat.numerics.arrays import Codes, Matrix
from betahat.numerics.blocks import some_rows
from betahat.service.metrics import Metrics

# Rows beyond these in a second go unseen, which bounds what drift costs the predictions.
_ROWS_A_SECOND = 100
# A row's weight falls to 1/e once this many more have been seen.
_WINDOW_ROWS = 1000
_LEAST_ROWS = 50


class Seen(Protocol):
    @property
    def rows(self) -> dict[str, float]: ...

    @property
    def drift(self) -> dict[str, float]: ...


class Traffic:
    """It outlives the version's stay in the cache."""

    def __init__(
        self,
        model: str,
        number: int,
        manifest: Manifest,
        metrics: Metrics,
        pass_on: Callable[[str, Matrix, int], None] | None,
    ) -> None:
        """With `pass_on`, another process works out the drift from each second's histograms."""
        self._report = functools.partial(pass_on, f"{model}@{number}") if pass_on else self.add_drift
        self._labels, self._metrics = (model, str(number)), metrics
        self._watched, self._profile = Watched(manifest.fitted.recipe.inputs), manifest.profile
        self._pending: list[Matrix] = []
        self._room, self._lock = _ROWS_A_SECOND if self._profile else 0, threading.Lock()
        self._counts: Matrix = np.zeros(())
        self._seen = 0
        self.drift: dict[str, float] = {}  # by input, and for the output; empty until there are enough rows

    @property
    def rows(self) -> dict[str, float]:
        """By status."""
        counts = self._metrics.tallies.rows.get(self._labels, [0] * len(STATUSES))
        return dict(zip(STATUSES, map(float, counts), strict=True))

    @functools.cached_property
    def _rows(self) -> list[int]:
        return self._metrics.tallies.rows.setdefault(self._labels, [0] * len(STATUSES))

    def count(self, rows: int, status: Codes | None, otherwise: int = OK) -> None:
        """On the event loop."""
        if status is None:
            self._rows[otherwise] += rows
        else:
            for code, count in enumerate(np.bincount(status).tolist()):
                self._rows[code] += count

    def see(self, numbers: Matrix, codes: Sequence[Codes], answers: Answers) -> None:
        """On any thread."""
        if self._room <= 0:
            return
        with self._lock:
            if not self._pending:
                self._metrics.later(1.0, self._tally)
            rows = some_rows(answers.rows, max(self._room, 1))
            self._pending.append(self._watched.values(numbers, codes, answers, rows))
            self._room -= max(len(self._pending[-1]), 1)

    def close(self) -> None:
        self._room, self._profile = 0, None
        self._metrics.tallies.rows.pop(self._labels, None)
        for name in self.drift:
            self._metrics.drift.remove(*self._labels, name)

    def _tally(self) -> None:
        with self._lock:
            pending, self._pending = self._pending, []
            if not (profile := self._profile):
                return
            self._room = _ROWS_A_SECOND
        values = np.concatenate(pending)
        self._report(histograms(profile.edges, values), len(values))

    def add_drift(self, counts: Matrix, rows: int) -> None:
        """On the event loop."""
        if not (profile := self._profile):
            return
        self._counts = self._counts * np.exp(-rows / _WINDOW_ROWS) + counts
        self._seen += rows
        if self._seen >= _LEAST_ROWS:
            indices = stability_indices(profile.counts, self._counts).tolist()
            self.drift = dict(zip(self._watched.names, indices, strict=True))
            for name, index in self.drift.items():
                self._metrics.drift.labels(*self._labels, name).set(index)
