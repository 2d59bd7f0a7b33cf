"""A plot as geometry. `plots` makes it, and `svg` and `files` only paint it."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from betahat.display import words
from betahat.numerics.arrays import Vector

# The first two can be told apart with any colour vision, and in grey.
COLOURS = ("#17608f", "#d9822b", "#2f9377", "#a8558f", "#6b6fc9", "#8a6d3b")
GREY, FAINT = "#78848f", "#c9d0d6"
Shape = Literal["line", "dashes", "dots", "band", "area"]
_MARGIN, _TICKS = 0.04, 5


@dataclass(frozen=True)
class Mark:
    """NaN ends one stroke or outline and begins another. Infinity is the plot's edge."""

    shape: Shape
    x: ArrayLike
    y: ArrayLike
    colour: str = COLOURS[0]
    label: str = ""


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    is_log: bool = False
    is_named: bool = False

    @classmethod
    def over(cls, title: str, *values: ArrayLike, log: bool = False, whole: bool = False) -> Self:
        """One that holds all these values."""
        every = np.concatenate([np.ravel(np.asarray(one, float)) for one in values])
        every = np.log10(every[(every > 0) & np.isfinite(every)]) if log else every[np.abs(every) < 1e300]
        low, high = (float(every.min()), float(every.max())) if len(every) else (0.0, 1.0)
        if high - low <= max(1e-12 * abs(high), 1e-290):
            low, high = low - max(abs(low) / 10, 0.5), high + max(abs(high) / 10, 0.5)
        low, high = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
        return cls(title, low, high, _log_ticks(low, high) if log else _ticks(low, high, whole), log)

    @classmethod
    def of_shares(cls, title: str, most: float = 1.0) -> Self:
        axis = cls.over(title, [0.0, most])
        return dataclasses.replace(axis, ticks=[(at, f"{100 * at:g}%") for at, _ in axis.ticks])

    @classmethod
    def of_names(cls, names: Sequence[str]) -> Self:
        """The first is at 0, and on top."""
        ticks = [(float(place), words.shortened(name, 26)) for place, name in enumerate(names)]
        return cls("", len(names) - 0.4, -0.6, ticks, is_named=True)

    def place(self, values: ArrayLike) -> Vector:
        """From 0 to 1, or a little beyond for what lies outside."""
        with np.errstate(all="ignore"):
            scaled = np.log10(np.maximum(values, 0.0)) if self.is_log else np.asarray(values, float)
            return np.clip(np.nan_to_num((scaled - self.low) / (self.high - self.low), False, np.nan, 1, 0), -9, 9)

    def join(self, other: "Axis") -> "Axis":
        """One that holds both."""
        for outer, inner in ((self, other), (other, self)):
            if outer.low <= inner.low and inner.high <= outer.high:
                return outer
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Axis(self.title, low, high, _ticks(low, high, whole=False))


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    can_overlay: bool = False  # its axes are linear, and its data all have the first colour

    @property
    def legend(self) -> list[Mark]:
        return list({mark.label: mark for mark in self.marks if mark.label}.values())


def overlays(first: Sequence[Chart], second: Sequence[Chart], labels: tuple[str, str]) -> list[Chart]:
    """The plots that two reports share, each with both in it."""
    others = {(one.title, one.x.title, one.y.title): one for one in second}
    found = []
    for one in first:
        if one.can_overlay and (other := others.get((one.title, one.x.title, one.y.title))):
            # Dashed guides are the same in both, and two on top of each other would look solid.
            guides = [*one.marks, *(mark for mark in other.marks if mark.shape != "dashes")]
            marks = [mark for mark in guides if mark.colour != COLOURS[0]]
            for chart, colour, label in zip((one, other), COLOURS, labels, strict=False):
                marks += [Mark(m.shape, m.x, m.y, colour, label) for m in chart.marks if m.colour == COLOURS[0]]
            found.append(Chart(one.title, one.caption, one.x.join(other.x), one.y.join(other.y), marks))
    return found


def strokes(*corners: tuple[ArrayLike, ArrayLike]) -> tuple[Vector, Vector]:
    """For each row, a stroke or an outline through these corners."""
    x, y = (np.stack(np.broadcast_arrays(*side, np.nan), axis=-1).ravel() for side in zip(*corners, strict=True))
    return x, y


def boxes(left: ArrayLike, right: ArrayLike, bottom: ArrayLike, top: ArrayLike) -> tuple[Vector, Vector]:
    return strokes((left, bottom), (left, top), (right, top), (right, bottom))


def bars(lengths: Vector, rows: ArrayLike, colour: str = COLOURS[0]) -> Mark:
    """From zero, beside an axis of names."""
    return Mark("area", *boxes(0, lengths, np.subtract(rows, 0.28), np.add(rows, 0.28)), colour)


def band(x: Vector, lower: Vector, upper: Vector, colour: str = COLOURS[0]) -> Mark:
    """It has a gap wherever a value is missing."""
    known = np.flatnonzero(~np.isnan([x, lower, upper]).any(axis=0))
    runs = np.split(known, np.flatnonzero(np.diff(known) > 1) + 1)
    across, up = (
        np.concatenate([np.concatenate([[np.nan], there[run], back[run][::-1]]) for run in runs])[1:]
        for there, back in ((x, x), (lower, upper))
    )
    return Mark("band", across, up, colour)


def level(y: float, label: str = "", colour: str = GREY) -> Mark:
    return Mark("dashes", [-np.inf, np.inf], [y, y], colour, label)


def upright(x: float, label: str = "", colour: str = GREY) -> Mark:
    return Mark("dashes", [x, x], [-np.inf, np.inf], colour, label)


def _ticks(low: float, high: float, whole: bool) -> list[tuple[float, str]]:
    power = 10.0 ** math.floor(math.log10((high - low) / _TICKS))
    step = next(size * power for size in (1, 2, 5, 10) if (high - low) / (size * power) <= _TICKS + 1)
    step = max(step, 1.0) if whole else step
    places = [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]
    digits = max(math.ceil(math.log10(max(abs(low), abs(high)) / step)) + 2, 6)
    ticks = [(at, words.exact(at, digits)) for at in places]
    return ticks[::2] if len(ticks) > 3 and max(len(label) for _, label in ticks) > 6 else ticks


def _log_ticks(low: float, high: float) -> list[tuple[float, str]]:
    low, high = max(low, -300), min(high, 300)
    if high - low < 0.8:
        return [tick for tick in _ticks(10**low, 10**high, whole=False) if tick[0] > 0] if high > low else []
    sizes, stride = (1, 2, 5) if high - low < 2.2 else (1,), math.ceil((high - low) / _TICKS)
    powers = [power for power in range(math.floor(low), math.ceil(high) + 1) if power % stride == 0]
    places = [size * 10.0**power for power in powers for size in sizes]
    return [(at, words.exact(at)) for at in places if low <= math.log10(at) <= high]
