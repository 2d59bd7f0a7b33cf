"""Reads a body's long arrays of numbers or of rows a run at a time.

A run's Python objects stay in the processor's cache and make way for the next run's, and other threads get their turn
in between. Where an array ends, and where it may be cut, is only guessed. But if the rest of the body and every run
are JSON, then so is the whole, and it means the same. If anything is amiss, the body is read again in one piece.
"""

import contextlib
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import orjson

from betahat.api.jsonform import text
from betahat.errors import Refusal

T = TypeVar("T")

_LONG_BYTES, _RUN_BYTES = 4 << 10, 256 << 10
_ROWS_KEY, _ROWS_END = re.compile(rb'rows"\s*:\s*\Z'), re.compile(rb"\}\s*\]")
_OPENING = re.compile(rb"\[\s*([\[{]?)")
# What lies between two elements, by how the first one opens.
_BETWEEN = {b"{": re.compile(rb"\}\s*,"), b"[": re.compile(rb"\]\s*,"), b"": re.compile(rb",")}


class LongArray(str):
    """Stands for an array that is still to be read. To code that expects none, it is harmless text."""

    content: bytes
    span: slice
    is_read = False

    def whole(self) -> list[Any]:
        values: list[Any] = text.load(self.content[self.span])
        self.is_read = True
        return values

    def runs(self) -> Iterator[list[Any]]:
        """Its elements, some at a time. An integer of more than 64 bits may come as a float."""
        start, end, opening = self.span.start + 1, self.span.stop - 1, _opening(self.content, self.span.start)
        while start <= end:
            cut = _BETWEEN[opening].search(self.content, start + _RUN_BYTES, end)
            stop = cut.end() - 1 if cut else end
            piece = b"".join([b"[", memoryview(self.content)[start:stop], b"]"])
            if not (run := _load_run(piece, has_keys=opening == b"{")):
                raise Refusal("INVALID_JSON", "an element is missing")
            yield run
            start = stop + 1
        self.is_read = True


def read_body(content: bytes, read: Callable[[Any], T]) -> T:
    """The same as `read(text.load(content))`, for a function that takes a LongArray for a list and may run twice."""
    if len(content) > _LONG_BYTES and (arrays := _find(content)):
        text.check_containers(content)
        with contextlib.suppress(Refusal):
            result = read(_load_around(content, arrays))
            if all(array.is_read for array in arrays):
                return result
    return read(text.load(content))


def _find(content: bytes) -> list[LongArray]:
    arrays, secret, place = list[LongArray](), secrets.token_hex(), 0
    # Among a great many short arrays, looking on would cost more than it could save.
    for _ in range(4 * len(content) // _LONG_BYTES):
        if (start := content.find(b"[", place)) < 0:
            break
        if _ROWS_KEY.search(content, max(start - 32, 0), start) and _opening(content, start) == b"{":
            # No need to search what comes before the first closing bracket.
            last_brace = content.rfind(b"}", start, _next(content, b"]", start))
            match = _ROWS_END.search(content, max(last_brace, start))
            end, place = (match.end(), match.end()) if match else (start, len(content))
        else:
            # Numbers end before the next key, and before their object does.
            place = _next(content, b'"', start)
            end = content.rfind(b"]", start, _next(content, b"}", start, place)) + 1
        if end - start > _LONG_BYTES:
            arrays.append(array := LongArray(f"{secret} {start}"))
            array.content, array.span = content, slice(start, end)
    return arrays


def _next(content: bytes, byte: bytes, start: int, stop: int | None = None) -> int:
    """Where the byte is, or else where the search stopped."""
    place = content.find(byte, start, stop)
    return place if place >= 0 else stop or len(content)


def _opening(content: bytes, start: int) -> bytes:
    return match[1] if (match := _OPENING.match(content, start)) else b""


def _load_around(content: bytes, arrays: list[LongArray]) -> Any:
    pieces, place = list[bytes](), 0
    for array in arrays:
        pieces += content[place : array.span.start], b'"%b"' % array.encode()
        place = array.span.stop
    body = text.load(b"".join([*pieces, content[place:]]))
    _put_back(body, {array: array for array in arrays})
    return body


def _put_back(value: Any, arrays: Mapping[str, LongArray]) -> None:
    if type(value) is dict:
        for key, item in value.items():
            if type(item) is str:
                value[key] = arrays.get(item, item)
            else:
                _put_back(item, arrays)
    elif type(value) is list and value and type(value[0]) is dict:
        for item in value:
            _put_back(item, arrays)


def _load_run(content: bytes, has_keys: bool) -> Any:
    """orjson is the faster, but it refuses 1e999 and overlooks a key that appears twice."""
    with contextlib.suppress(orjson.JSONDecodeError):
        run = orjson.loads(content)
        if not has_keys or _has_only(sum([len(row) for row in run if type(row) is dict]), content):
            return run
    return text.load(content)


def _has_only(keys: int, content: bytes) -> bool:
    """Each key has a colon, which follows a quote or white space, as the one in a time of day does not."""
    codes = np.frombuffer(content, np.uint8)
    colons = codes[1:] == ord(":")
    return keys == np.count_nonzero(colons) or keys == np.count_nonzero(colons & (codes[:-1] <= ord('"')))
