"""The files that exports write and imports read."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from betahat_client.errors import invalid


def read_file(file: str | Path) -> bytes:
    with _reporting("read", file):
        return Path(file).read_bytes()


@contextlib.contextmanager
def replacing(file: str | Path) -> Iterator[IO[bytes]]:
    """The file appears whole or not at all, and only its owner can read it."""
    with _reporting("write", file):
        if (target := Path(file).resolve()).exists() and not target.is_file():
            raise invalid("INVALID_FILE", f"cannot write {file}: it is not an ordinary file")
        with tempfile.TemporaryDirectory(prefix=".betahat-", dir=target.parent) as scratch:
            (draft := Path(scratch, "draft")).touch(mode=0o600)
            with draft.open("wb") as output:
                yield output
            draft.replace(target)


@contextlib.contextmanager
def _reporting(verb: str, file: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise invalid("INVALID_FILE", f"cannot {verb} {file}: {error.strerror}") from None
