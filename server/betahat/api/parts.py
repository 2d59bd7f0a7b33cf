"""Counts a message's parts before protobuf parses it, since an empty column of 2 bytes becomes 100 in memory."""

import contextlib
import functools
from collections.abc import Iterator

from google.protobuf.descriptor import Descriptor

from betahat import limits
from betahat_wire.v1.table_pb2 import Table

# Room for a tensor for each column, with its fields.
_MOST_PARTS = 6 * limits.COLUMNS
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def check_parts(kind: Descriptor, content: bytes) -> None:
    """It passes over the values inside a column, so an ordinary message has few parts, however large it is."""
    if len(content) <= 2 * limits.COLUMNS:
        return
    parts, columns, waiting = 0, 0, [(kind, 0, len(content))]
    while waiting:
        kind, start, end = waiting.pop()
        nested, is_table = _nested_kinds(kind), kind is Table.DESCRIPTOR
        for number, first, last in _fields(content, start, end):
            parts, columns = parts + 1, columns + is_table
            if parts > _MOST_PARTS or columns > limits.COLUMNS:
                limits.check(columns, limits.COLUMNS, "columns in the table")
                limits.check(parts, _MOST_PARTS, "fields in the message")
            if number in nested and first < last:
                waiting.append((nested[number], first, last))


@functools.cache
def _nested_kinds(kind: Descriptor) -> dict[int, Descriptor]:
    """By their numbers, the fields whose messages hold further messages."""
    return {
        field.number: inner
        for field in kind.fields
        if (inner := field.message_type) and any(one.message_type for one in inner.fields)
    }


def _fields(content: bytes, at: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Each field's number, and where its bytes lie if it has a length. Malformed ones are for protobuf to refuse."""
    with contextlib.suppress(IndexError):
        while at < end:
            tag, at = _varint(content, at)
            if tag & 7 == _DELIMITED:
                length, first = _varint(content, at)
                at = first + length
            else:
                first = at = _varint(content, at)[1] if tag & 7 == _VARINT else at + _FIXED_BYTES.get(tag & 7, 0)
            yield tag >> 3, first, min(at, end)


def _varint(content: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := content[at]) > 127 and shift < 63:
        value, shift, at = value | (byte & 127) << shift, shift + 7, at + 1
    return value | byte << shift, at + 1
