"""A table in a file with no name, which workers map. It is gone once the last process lets go, however it dies.

The bytes are also how a data set is stored: the numeric columns as little-endian doubles, column after column;
the text columns as little-endian 32-bit codes; a JSON header; and that header's length in 8 bytes.
"""

import hashlib
import json
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat import limits
from betahat.design.frame import Frame, Layout, column_extremes, recode
from betahat.errors import Refusal, quoted
from betahat.numerics.arrays import Matrix

_CHUNK_BYTES = 4 << 20
_BYTES_PER_LEVEL = 100


class SharedFrame:
    def __init__(self, digest: str = "") -> None:
        self.descriptor = _anonymous_file()
        self.digest = digest
        self.size = 0
        self.extremes: Matrix | None = None  # of its numeric columns, so that no fit need look for them again
        weakref.finalize(self, os.close, self.descriptor)

    @classmethod
    def of_chunks(cls, chunks: Iterable[bytes], digest: str) -> "SharedFrame":
        shared = cls(digest)
        shared.append(chunks)
        return shared

    def append(self, chunks: Iterable[bytes]) -> None:
        with open(self.descriptor, "r+b", closefd=False) as file:
            file.seek(self.size)
            file.writelines(chunks)
            self.size = file.tell()

    def chunks(self) -> Iterator[bytes]:
        return (os.pread(self.descriptor, _CHUNK_BYTES, start) for start in range(0, self.size, _CHUNK_BYTES))


def _anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("betahat-rows")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def map_frame(descriptor: int, extremes: Matrix | None = None) -> Frame:
    content = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    header = json.loads(content[-8 - int.from_bytes(content[-8:], "little") : -8])
    names, widths = tuple(header["names"]), tuple(header["widths"])
    numbers, codes = _arrays(content, header["rows"], widths)
    text_names = [name for name, width in zip(names, widths, strict=True) if not width]
    texts = dict(zip(text_names, zip(header["levels"], codes, strict=True), strict=True))
    return Frame(names, widths, numbers, texts, header["axes"], extremes)


def _arrays(content: mmap.mmap, rows: int, widths: tuple[int, ...]) -> tuple[NDArray[Any], NDArray[Any]]:
    # `frombuffer` holds the map open for as long as the arrays live.
    numbers = np.frombuffer(content, "<f8", rows * sum(widths))
    codes = np.frombuffer(content, "<i4", rows * widths.count(0), numbers.nbytes)
    return numbers.reshape(sum(widths), rows).T, codes.reshape(widths.count(0), rows)


class FrameWriter:
    """Puts each chunk of rows straight in its final place. `reserve` hears the size before it is taken."""

    def __init__(self, first: Frame, total_rows: int, reserve: Callable[[int], None]) -> None:
        Layout(first.names, first.widths)  # refuses a name that appears twice
        self.rows = total_rows or len(first.numbers)
        self.columns = len(first.names)
        if not self.rows:
            raise Refusal("NO_ROWS", "the data has no rows")
        limits.check(self.rows, limits.TRAINING_ROWS, "rows in the data")
        self._names, self._widths, self._reserve = first.names, first.widths, reserve
        self._axes = dict(first.axes)
        self._shared = SharedFrame()
        self._shared.size = self._reserved = self.rows * (8 * sum(first.widths) + 4 * first.widths.count(0))
        if not self._reserved:
            raise Refusal("NO_ROWS", "the first message has no columns")
        reserve(self._reserved)
        os.ftruncate(self._shared.descriptor, self._shared.size)
        self._content = mmap.mmap(self._shared.descriptor, 0)
        self._numbers, self._codes = _arrays(self._content, self.rows, first.widths)
        self._levels: dict[str, dict[str, int]] = {name: {} for name in first.texts}
        self._extremes = np.full((2, sum(first.widths)), [[np.inf], [-np.inf]])
        self._written = 0

    def write(self, chunk: Frame) -> None:
        if chunk[:2] != (self._names, self._widths):
            changed = set(zip(*chunk[:2], strict=True)) ^ set(zip(self._names, self._widths, strict=True))
            what = f"the column {quoted(min(changed)[0])}" if changed else "the order of its columns"
            raise Refusal("INVALID_TABLE", f"the chunk at row {self._written + 1} differs from the first in {what}")
        if chunk.axes != self._axes:
            raise Refusal("WRONG_AXIS", f"the chunk at row {self._written + 1} has another axis than the first")
        rows = slice(self._written, self._written + len(chunk.numbers))
        if rows.stop > self.rows:
            raise Refusal("INVALID_TABLE", f"more than {self.rows:,} rows arrived; give their number in `total_rows`")
        if len(chunk.numbers):
            self._write_numbers(rows, chunk.numbers)
        for target, (name, known) in zip(self._codes, self._levels.items(), strict=True):
            levels, codes = chunk.texts[name]
            self._reserved += sum(_BYTES_PER_LEVEL + len(level) for level in levels if level not in known)
            self._reserve(self._reserved)
            target[rows] = recode(codes, [known.setdefault(level, len(known)) for level in levels])
        self._written = rows.stop

    def _write_numbers(self, rows: slice, numbers: Matrix) -> None:
        self._numbers[rows] = numbers
        (least, greatest), (low, high) = self._extremes, column_extremes(numbers)
        np.minimum(least, low, out=least)
        np.maximum(greatest, high, out=greatest)
        # R and Go spell NaN with other bits, and the digest must not depend on the caller's language.
        if np.isnan(low).any():
            self._numbers[rows][np.isnan(numbers)] = np.nan

    def finish(self) -> SharedFrame:
        if self._written < self.rows:
            raise Refusal("INVALID_TABLE", f"only {self._written:,} of the {self.rows:,} rows in `total_rows` arrived")
        # Sorted levels make the digest the same however the rows were cut into chunks.
        levels = []
        for codes, known in zip(self._codes, self._levels.values(), strict=True):
            used = np.bincount(codes + 1, minlength=len(known) + 1)[1:].tolist()
            levels.append(sorted(level for level, count in zip(known, used, strict=True) if count))
            places = {level: place for place, level in enumerate(levels[-1])}
            codes[:] = recode(codes, [places.get(level, -1) for level in known])
        header = json.dumps(
            {"rows": self.rows, "names": self._names, "widths": self._widths, "levels": levels, "axes": self._axes}
        ).encode()
        header += len(header).to_bytes(8, "little")
        digest = hashlib.sha256(self._content)
        digest.update(header)
        self._shared.append([header])
        self._shared.digest, self._shared.extremes = digest.hexdigest(), self._extremes
        return self._shared
