"""Whole columns at a time, for both JSON and tensors."""

import operator
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from betahat.design.frame import Frame, Texts
from betahat.numerics.arrays import Codes, Matrix

Column = Matrix | Texts
# A column and its name, or a matrix and a name for each of its columns.
Named = tuple[Sequence[str], Column]

# Turned from rows into columns at a time, so that the work stays within the processor's cache.
_RUN_CELLS = 5000
# Python goes through this many rows faster than NumPy can start.
HANDFUL = 32
# Pieces up to this long are padded to one width, with a byte that neither UTF-8 nor such a length holds.
_SHORT, _PADDING = 32, b"\xff"


def width_of(column: Column) -> int:
    """The values in a row."""
    return 1 if isinstance(column, tuple) or column.ndim == 1 else column.shape[1]


def side_by_side(rows: int, columns: Iterable[Named]) -> Frame:
    names, widths, texts, blocks = list[str](), list[int](), {}, []
    for own, column in columns:
        names += own
        if isinstance(column, tuple):
            texts[own[0]] = column
            widths.append(0)
        else:
            blocks.append(column if column.ndim == 2 else column[:, None])
            widths += [blocks[-1].shape[1] // len(own)] * len(own)
    numbers = np.empty((rows, sum(widths)), order="F")
    start = 0
    for block in blocks:
        width = block.shape[1]
        step = max(_RUN_CELLS // width, 64)
        for row in range(0, rows, step):
            numbers[row : row + step, start : start + width] = block[row : row + step]
        start += width
    return Frame(tuple(names), tuple(widths), numbers, texts)


def columns_of(frame: Frame) -> Iterator[tuple[str, Column]]:
    start = 0
    for name, width in zip(frame.names, frame.widths, strict=True):
        place = start if width == 1 else slice(start, start + width)
        yield name, frame.numbers[:, place] if width else frame.texts[name]
        start += width


def join_pieces(pieces: Sequence[bytes], codes: Codes) -> bytes:
    """Each row's piece in turn. The last is for a missing value."""
    if len(codes) <= HANDFUL:
        return b"".join(map(pieces.__getitem__, codes.tolist()))
    starts, longest = np.flatnonzero(codes[1:] != codes[:-1]) + 1, max(map(len, pieces))
    if longest <= _SHORT and len(starts) > len(codes) // 16:
        padded = np.array([piece.ljust(longest, _PADDING) for piece in pieces], f"V{longest}")
        joined = padded.take(codes).tobytes()
        return joined.translate(None, _PADDING) if _PADDING in joined else joined
    # Most rows are like the one before.
    bounds = np.concatenate([[0], starts, [len(codes)]])
    firsts, counts = codes[bounds[:-1]].tolist(), (bounds[1:] - bounds[:-1]).tolist()
    return b"".join(map(operator.mul, map(pieces.__getitem__, firsts), counts))
