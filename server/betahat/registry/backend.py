"""All that differs between the two databases."""

from typing import Protocol

from sqlalchemy import Engine

from betahat.errors import Refusal


class Backend(Protocol):
    engine: Engine
    # The statements that open a transaction. A reader sees one moment, and writers go one at a time.
    begin_reading: str
    begin_writing: str

    def claim(self) -> None:
        """Makes room for a store, and keeps out any server that could not share it."""

    def explain(self, error: BaseException | None) -> Refusal | None:
        """What a driver's error means to a caller. None for a fault of ours."""

    def scrub(self) -> None:
        """Overwrites what was deleted, as far as the database can."""

    def interrupt(self) -> None:
        """From any thread: fails whatever is waiting for the network."""

    def close(self) -> None: ...


def unavailable(why: object) -> Refusal:
    return Refusal("STORE_UNAVAILABLE", f"the store cannot be used: {why}", "UNAVAILABLE")


def full() -> Refusal:
    return Refusal("STORE_FULL", "the store's disk is full; nothing changed", "RESOURCE_EXHAUSTED")


def damaged(why: object) -> Refusal:
    return Refusal("STORE_DAMAGED", f"the store is damaged: {why}", "DATA_LOSS")
