"""A table in memory."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from betahat.errors import Refusal, quoted, suggestion
from betahat.numerics.arrays import Codes, Indices, Matrix
from betahat.numerics.blocks import gather_rows

# Each distinct value, and each row's position among them: -1 if it is missing.
Texts = tuple[Sequence[str], Codes]


class Frame(NamedTuple):
    """The numeric columns share one matrix, so that 20,000 of them cost no more objects than 5."""

    names: tuple[str, ...]
    widths: tuple[int, ...]  # 0 for text, 1 for a number, more for a block
    numbers: Matrix
    texts: Mapping[str, Texts]
    axes: Mapping[str, Sequence[float]] = MappingProxyType({})  # of the blocks that have one, such as wavelengths
    extremes: Matrix | None = None  # `column_extremes` of the numbers, where they are known already

    @classmethod
    def of(cls, columns: Mapping[str, Matrix | Texts]) -> "Frame":
        texts = {name: values for name, values in columns.items() if isinstance(values, tuple)}
        arrays = [values for values in columns.values() if not isinstance(values, tuple)]
        widths = (0 if isinstance(v, tuple) else v.shape[1] if v.ndim == 2 else 1 for v in columns.values())
        rows = max((len(codes) for _, codes in texts.values()), default=0)
        numbers = np.column_stack(arrays).astype(float) if arrays else np.empty((rows, 0))
        return cls(tuple(columns), tuple(widths), numbers, texts)

    @classmethod
    def stack(cls, frames: Sequence["Frame"]) -> "Frame":
        """The rows of frames that have the same columns."""
        first = frames[0]
        texts = {name: join_texts([frame.texts[name] for frame in frames]) for name in first.texts}
        return cls(first.names, first.widths, np.concatenate([frame.numbers for frame in frames]), texts)

    def take(self, rows: slice | Indices) -> "Frame":
        texts = {name: (levels, codes[rows]) for name, (levels, codes) in self.texts.items()}
        return Frame(self.names, self.widths, self.numbers[rows], texts, self.axes)


class Layout:
    """Finds a frame's columns by name."""

    def __init__(self, names: Sequence[str], widths: Sequence[int]) -> None:
        self.names = names
        self.width = dict(zip(names, widths, strict=True))
        self.start = dict(zip(names, itertools.accumulate(widths, initial=0), strict=False))
        if len(self.width) < len(names):
            repeated = next(name for name, count in Counter(names).items() if count > 1)
            raise Refusal("DUPLICATE_COLUMN", f"the data has more than one column called {quoted(repeated)}")

    def absence(self, name: str) -> str:
        return f"the data has no column {quoted(name)}{suggestion(name, self.width)}"

    def require(self, name: str) -> int:
        """The column's width."""
        if name not in self.width:
            raise Refusal("UNKNOWN_COLUMN", self.absence(name))
        return self.width[name]

    def positions(self, names: Sequence[str]) -> Indices:
        """Where these numeric columns lie in the matrix."""
        starts, widths = (np.fromiter(map(one.__getitem__, names), np.intp) for one in (self.start, self.width))
        return np.asarray(np.arange(widths.sum()) + np.repeat(starts - (widths.cumsum() - widths), widths))


def recode(codes: Codes, positions: Sequence[int]) -> Codes:
    """Gives each level its new position. A missing value stays -1."""
    return np.array([*positions, -1], np.int32)[codes]


def join_texts(parts: Sequence[Texts]) -> Texts:
    places: dict[str, int] = {}
    pieces = [recode(codes, [places.setdefault(level, len(places)) for level in levels]) for levels, codes in parts]
    return list(places), np.concatenate(pieces)


def take_cells(matrix: Matrix, rows: slice | Indices, columns: Indices) -> Matrix:
    """Keeps each column in one piece, and copies nothing where a view will do."""
    chosen = as_slice(columns)
    return matrix[rows, chosen] if isinstance(rows, slice) else gather_rows(matrix, rows, chosen)


def column_extremes(numbers: Matrix) -> Matrix:
    """The least and the greatest value of each column, as two rows: NaN where one is missing."""
    return np.array([numbers.min(axis=0), numbers.max(axis=0)])


def as_slice(positions: Indices) -> slice | Indices:
    """A slice if the positions are consecutive, since that selects without copying."""
    if not len(positions):
        return slice(0, 0)
    first, last = int(positions[0]), int(positions[-1])
    is_run = last - first == len(positions) - 1 and (positions[1:] > positions[:-1]).all()
    return slice(first, last + 1) if is_run else positions


def cell_names(names: Sequence[str], widths: Sequence[int]) -> list[str]:
    """A name for each position of these numeric columns: `age`, `spectrum[1]`, `spectrum[2]`."""
    if sum(widths) == len(names):
        return list(names)
    return [
        name if width == 1 else f"{name}[{position + 1}]"
        for name, width in zip(names, widths, strict=True)
        for position in range(width)
    ]
