"""Protobuf's fields by hand, for large messages. The library would copy each tensor several times."""

import itertools
import struct
from collections.abc import Iterator, Mapping
from typing import TypeAlias

# By field number, the way down to the fields of numbers. It ends in the `struct` format of one of them.
Paths: TypeAlias = Mapping[int, "Paths | str"]

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_MOST_LIFTED_FIELDS = 300


def head(number: int, size: int) -> bytes:
    """What goes before that many bytes of a field."""
    encoded = bytearray([number << 3 | 2])
    while size > 127:
        encoded.append(size & 127 | 128)
        size >>= 7
    encoded.append(size)
    return bytes(encoded)


def field(number: int, content: bytes) -> bytes:
    return head(number, len(content)) + content


def fields(content: bytes, at: int, end: int) -> Iterator[tuple[int, bool, int, int]]:
    """Each field's number, whether it has a length, and where its value lies. A malformed one is an IndexError."""
    while at < end:
        tag, first = _varint(content, at)
        if (kind := tag & 7) == _DELIMITED:
            length, first = _varint(content, first)
            at = first + length
        else:
            at = _varint(content, first)[1] if kind == _VARINT else first + _FIXED_BYTES.get(kind, 0)
        if at > end:
            raise IndexError
        yield tag >> 3, kind == _DELIMITED, first, at


def _varint(content: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := content[at]) > 127 and shift < 63:
        value, shift, at = value | (byte & 127) << shift, shift + 7, at + 1
    return value | byte << shift, at + 1


def lift(content: bytes, paths: Paths) -> tuple[bytes, list[memoryview]]:
    """Takes the runs of numbers out of a message, uncopied. Each leaves one number behind: its place in the list.

    If the list is empty, the message is as it came, for the library to judge.
    """
    lifted: list[memoryview] = []
    try:
        rest = _without(content, paths, 0, len(content), lifted, itertools.count(_MOST_LIFTED_FIELDS, -1))
    except IndexError:
        return content, []
    return (rest if lifted else content), lifted


def _without(content: bytes, paths: Paths, at: int, end: int, lifted: list[memoryview], budget: Iterator[int]) -> bytes:
    kept = []
    for number, has_length, first, last in fields(content, at, end):
        path = paths.get(number)
        # Too many fields, numbers that are not in a run, or a tag without a value, which opens a group.
        if not next(budget) or (not has_length and (path or first == last)):
            raise IndexError
        if path is None or first == last:
            kept.append(content[at:last])
        elif isinstance(path, str):
            kept.append(field(number, struct.pack(path, len(lifted))))
            lifted.append(memoryview(content)[first:last])
        else:
            kept.append(field(number, _without(content, path, first, last, lifted, budget)))
        at = last
    return b"".join(kept)
