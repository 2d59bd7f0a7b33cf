"""Counts a message's parts before protobuf parses it, since an empty column of 2 bytes becomes 100 in memory."""

import contextlib
import functools
from typing import cast

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

from betahat import limits
from betahat.api import wire
from betahat_wire.v1.table_pb2 import Table


def check_parts(message: type[Message], content: bytes) -> None:
    """It passes over the values inside a column, so an ordinary message has few parts, however large it is."""
    if len(content) <= 2 * limits.COLUMNS:
        return
    parts, columns, waiting = 0, 0, [(cast("Descriptor", message.DESCRIPTOR), 0, len(content))]
    while waiting:
        kind, start, end = waiting.pop()
        nested, is_table = _nested_kinds(kind), kind is Table.DESCRIPTOR
        with contextlib.suppress(IndexError):  # for protobuf to refuse
            for number, has_length, first, last in wire.fields(content, start, end):
                parts, columns = parts + 1, columns + is_table
                if parts > limits.MESSAGE_FIELDS or columns > limits.COLUMNS:
                    limits.check(columns, limits.COLUMNS, "columns in the table")
                    limits.check(parts, limits.MESSAGE_FIELDS, "fields in the message")
                if number in nested and has_length and first < last:
                    waiting.append((nested[number], first, last))


@functools.cache
def _nested_kinds(kind: Descriptor) -> dict[int, Descriptor]:
    """By their numbers, the fields whose messages hold further messages."""
    return {
        field.number: inner
        for field in kind.fields
        if (inner := field.message_type) and any(one.message_type for one in inner.fields)
    }
