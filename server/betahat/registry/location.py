"""Where a store is: a directory, or a PostgreSQL database."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from betahat.errors import Refusal

# With a stray @ or /, libpq would take part of the password for the host, and name it in its errors.
_URL = re.compile(r"postgres(?:ql)?://(?:[^@/]*@)?(?P<place>[^@?]*)(?:\?[^@]*)?")


@dataclass(frozen=True)
class PostgresUrl:
    """It prints without its credentials."""

    shown: str
    whole: str = field(repr=False)
    default_password: str = field(repr=False)

    def __str__(self) -> str:
        return self.shown


Location = Path | PostgresUrl


def location_of(store: str) -> Location:
    if "://" not in store:
        return Path(store)
    if match := _URL.fullmatch(store):
        return PostgresUrl(f"postgresql://{match['place']}", store, os.environ.get("PGPASSWORD", ""))
    raise invalid_url()


def invalid_url() -> Refusal:
    return Refusal(
        "INVALID_STORE",
        "a store is a directory, or postgresql://USER:PASSWORD@HOST:PORT/DATABASE with any @ / ? or % in the password "
        "percent-encoded",
    )
