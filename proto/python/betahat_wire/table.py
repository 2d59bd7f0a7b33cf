"""Converts between the `Table` message and arrays."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from betahat_wire.v1.table_pb2 import Table

Numbers = NDArray[np.float64]
# Each distinct value once, and each row's position among them: -1 if it is missing.
Texts = tuple[Sequence[str], NDArray[np.int32]]

CHUNK_BYTES = 2 << 20
_FLOAT, _CODE = np.dtype("<f8"), np.dtype("<i4")
_FORMS = {
    frozenset({"name", *fields.split()}): form
    for form, choices in {
        "numbers": [
            "",
            "numbers",
            "width",
            "numbers width",
            "packed_numbers",
            "packed_numbers width",
            "width axis",
            "numbers width axis",
            "packed_numbers width axis",
        ],
        "texts": ["texts", "texts packed_codes", "packed_codes"],
        "booleans": ["booleans"],
    }.items()
    for choice in choices
    for fields in (choice, f"{choice} nulls")
} | {frozenset({"names"}): "names", frozenset({"names", "packed_numbers"}): "names"}


class Block(np.ndarray[Any, np.dtype[np.float64]]):
    """A block column, rows by positions, that knows where its positions lie: a spectrum's wavelengths, say."""

    axis: list[float]

    def __new__(cls, values: ArrayLike, axis: ArrayLike) -> "Block":
        block = np.atleast_2d(np.asarray(values, _FLOAT)).view(cls)
        block.axis = np.ravel(np.asarray(axis, float)).tolist()
        return block

    def __array_finalize__(self, source: object) -> None:
        self.axis = getattr(source, "axis", [])


class TableError(ValueError):
    """The message does not describe a table."""


class Decoded(NamedTuple):
    names: tuple[str, ...]
    widths: tuple[int, ...]  # 0 marks a text column
    numbers: Numbers  # the numeric columns side by side, in the order of `names`
    texts: dict[str, Texts]
    axes: dict[str, list[float]]
    packed: bool


def decode(table: Table, max_columns: int = 1 << 31, lifted: Sequence[memoryview] = ()) -> Decoded:
    """With `lifted`, each `packed_numbers` holds only its place in that list."""
    columns = table.columns
    names: list[str] = []
    widths: list[int] = []
    pieces: list[bytes] = []
    texts: dict[str, Texts] = {}
    axes: dict[str, list[float]] = {}
    rows, packed = -1, False
    _check_size(len(columns), max_columns)
    for column in columns:
        # One call, where asking for each field in turn would cost more than the rest of a small prediction.
        fields = {field.name: value for field, value in column.ListFields()}
        form = _FORMS.get(frozenset(fields))
        if form is None:
            raise TableError(f"column {len(names) + 1} sets {sorted(fields)}, which is not one of a column's forms")
        if lifted and "packed_numbers" in fields:
            fields["packed_numbers"] = lifted[int.from_bytes(fields["packed_numbers"], "little")]
        packed = packed or "packed_numbers" in fields or "packed_codes" in fields
        if form == "names":
            _check_size(len(names) + len(fields["names"]), max_columns)
            run = fields["names"][:]
            name, piece = run[0], fields.get("packed_numbers", b"")
            length = _count(name, piece, 8 * len(run))
            names += run
            widths += [1] * len(run)
            pieces.append(piece)
        elif form == "numbers":
            name, width = fields["name"], fields.get("width", 1)
            length, piece = _decode_numbers(name, width, fields)
            if "axis" in fields:
                if len(fields["axis"]) != width or not np.isfinite(axis := fields["axis"][:]).all():
                    raise TableError(f"the axis of `{name[:60]}` must be {width} finite numbers, one for each position")
                axes[name] = axis
            names.append(name)
            widths.append(width)
            pieces.append(piece)
        else:
            name = fields["name"]
            texts[name] = _decode_texts(name, fields)
            length = len(texts[name][1])
            names.append(name)
            widths.append(0)
        if length != rows:
            if rows >= 0:
                raise TableError(f"column `{name[:60]}` has {length} rows, but `{names[0][:60]}` has {rows}")
            rows = length
    total = sum(widths)
    _check_size(total + len(texts), max_columns)
    numbers = np.ndarray((max(rows, 0), total), _FLOAT, b"".join(pieces), order="F")
    return Decoded(tuple(names), tuple(widths), numbers, texts, axes, packed)


def _check_size(columns: int, limit: int) -> None:
    if columns > limit:
        raise TableError(f"the table has at least {columns:,} columns, and the limit is {limit:,}")


def _count(name: str, piece: bytes, row_bytes: int) -> int:
    rows, left = divmod(len(piece), row_bytes)
    if left:
        raise TableError(f"column `{name[:60]}` holds {len(piece)} bytes, which is not whole rows of {row_bytes}")
    return rows


def _nulls(name: str, fields: dict[str, Any], rows: int) -> list[int]:
    nulls: list[int] = fields["nulls"][:]
    if max(nulls) >= rows:
        raise TableError(f"column `{name[:60]}` has {rows} rows, but `nulls` lists position {max(nulls)}")
    return nulls


def _decode_numbers(name: str, width: int, fields: dict[str, Any]) -> tuple[int, bytes]:
    plain = fields.get("numbers")
    piece = fields.get("packed_numbers", b"") if plain is None else struct.pack(f"<{len(plain)}d", *plain[:])
    rows = _count(name, piece, 8 * width)
    if "nulls" in fields or (width > 1 and rows > 1):
        block = np.ndarray((rows, width), _FLOAT, piece).copy(order="F")
        if "nulls" in fields:
            block[_nulls(name, fields, rows)] = np.nan
        piece = block.tobytes(order="F")
    return rows, piece


def _decode_texts(name: str, fields: dict[str, Any]) -> Texts:
    if "booleans" in fields:
        levels, codes = ["false", "true"], np.array(fields["booleans"][:], np.int32)
    elif "packed_codes" in fields:
        listed = fields.get("texts", [])
        piece = fields["packed_codes"]
        codes = np.ndarray(_count(name, piece, 4), _CODE, piece).copy()
        if codes.min() < -1 or codes.max() >= len(listed):
            raise TableError(f"column `{name[:60]}` has a code outside its {len(listed)} texts")
        # Texts that no row uses must not cost their reader anything.
        levels, codes = (listed[:], codes) if len(listed) <= len(codes) + 16 else _used_levels(listed, codes)
    else:
        levels, codes = encode_texts(fields["texts"][:])
    if "nulls" in fields:
        codes[_nulls(name, fields, len(codes))] = -1
    return levels, codes


def encode_texts(values: Sequence[str | None]) -> tuple[list[str], NDArray[np.int32]]:
    positions: dict[str, int] = {}
    codes = [-1 if value is None else positions.setdefault(value, len(positions)) for value in values]
    return list(positions), np.array(codes, np.int32)


def to_mapping(table: Table) -> dict[str, NDArray[Any]]:
    """Numbers become floats, a block a 2-D array, and text an array of `str` or None."""
    decoded = decode(table)
    numbers = decoded.numbers.copy(order="F")
    mapping: dict[str, NDArray[Any]] = {}
    start = 0
    for name, width in zip(decoded.names, decoded.widths, strict=True):
        if width == 0:
            levels, codes = decoded.texts[name]
            mapping[name] = np.array([*levels, None], object)[codes]
        else:
            mapping[name] = numbers[:, start] if width == 1 else numbers[:, start : start + width]
            start += width
    return mapping


def write_packed(table: Table, columns: Mapping[str, Numbers | Texts]) -> None:
    """Appends the columns in their packed forms, with each run of plain numeric ones in one message."""
    names: list[str] = []
    pieces: list[bytes] = []
    add = table.columns.add
    for name, values in columns.items():
        if not isinstance(values, tuple) and values.ndim == 1:
            names.append(name)
            pieces.append(values.tobytes())
            continue
        if names:
            add(names=names, packed_numbers=b"".join(pieces))
            names, pieces = [], []
        if not isinstance(values, tuple):
            add(name=name, width=values.shape[1], packed_numbers=values.tobytes(), axis=getattr(values, "axis", ()))
        elif len(values[1]):
            add(name=name, texts=values[0], packed_codes=values[1].tobytes())
        else:
            add(name=name)
    if names:
        add(names=names, packed_numbers=b"".join(pieces))


def write_plain(table: Table, columns: Mapping[str, Numbers | Texts]) -> None:
    add = table.columns.add
    for name, values in columns.items():
        if isinstance(values, tuple):
            levels, codes = values[0], values[1].tolist()
            add(
                name=name,
                texts=[levels[code] if code >= 0 else "" for code in codes],
                nulls=[row for row, code in enumerate(codes) if code < 0],
            )
        else:
            add(name=name, numbers=values.ravel().tolist(), width=values.shape[1] if values.ndim == 2 else 0)


def count_rows(columns: Mapping[str, Numbers | Texts]) -> int:
    first = next(iter(columns.values()), np.empty(0))
    return len(first[1] if isinstance(first, tuple) else first)


def split_rows(columns: Mapping[str, Numbers | Texts]) -> Iterator[Mapping[str, Numbers | Texts]]:
    """Cuts a table into at least one run of rows, each of about CHUNK_BYTES."""
    rows = count_rows(columns)
    size = sum(
        values[1].nbytes + sum(map(len, values[0])) if isinstance(values, tuple) else values.nbytes
        for values in columns.values()
    )
    # An answer can be much wider than its question, hence the cap on rows.
    step = min(max(1, rows * CHUNK_BYTES // max(size, 1)), 1 << 15)
    if rows <= step:
        yield columns
        return
    for start in range(0, rows, step):
        run = slice(start, start + step)
        yield {
            name: _used_levels(values[0], values[1][run]) if isinstance(values, tuple) else values[run]
            for name, values in columns.items()
        }


def _used_levels(levels: Sequence[str], codes: NDArray[np.int32]) -> tuple[list[str], NDArray[np.int32]]:
    used = np.unique(codes[codes >= 0])
    return [levels[code] for code in used.tolist()], np.where(codes < 0, -1, np.searchsorted(used, codes)).astype(
        np.int32
    )
