"""Protobuf's fields of bytes, text or messages, by hand. The library would copy each tensor several times."""

from collections.abc import Iterator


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


def fields(content: bytes | memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and where its head starts, its content starts and it ends.

    It stops at a field of another kind, or one that is cut short: those are for the library to judge.
    """
    end, length = 0, len(content)
    while end + 1 < length and (tag := content[end]) & 0x87 == 2:
        start, size, shift = end + 1, 0, 0
        while content[start] > 127 and start + 1 < length and shift < 28:
            size, shift, start = size | (content[start] & 127) << shift, shift + 7, start + 1
        size |= content[start] << shift
        if content[start] > 127 or start + 1 + size > length:
            return
        yield tag >> 3, end, start + 1, (end := start + 1 + size)
