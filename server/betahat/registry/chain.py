"""The audit trail's hash chain, wherever its entries come from."""

import hashlib
import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

START = "0" * 64


class AuditEntry(NamedTuple):
    sequence: int
    time: datetime
    actor: str
    action: str
    model: str
    subject: str
    before: str
    after: str
    reason: str
    request_id: str
    hash: str = ""

    def hash_after(self, previous: str) -> str:
        """Stored trails depend on every byte of this."""
        fields = [previous, self.sequence, self.time.astimezone(UTC).isoformat(timespec="microseconds"), *self[2:-1]]
        return hashlib.sha256(json.dumps(fields, separators=(",", ":")).encode()).hexdigest()


class ChainCheck(NamedTuple):
    entry_count: int  # those before any break
    head: str  # the hash of the last of them
    problem: str = ""


def check(entries: Iterable[AuditEntry], noted_head: str = "") -> ChainCheck:
    """`noted_head` is a hash that the chain must pass through."""
    count, head, is_noted = 0, START, noted_head in ("", START)
    try:
        for entry in entries:
            if entry.hash_after(head) != entry.hash:
                problem = f"entry {entry.sequence} was edited or inserted, or the one before it is gone"
                return ChainCheck(count, head, problem)
            count, head, is_noted = count + 1, entry.hash, is_noted or entry.hash == noted_head
    except (AttributeError, OverflowError, RecursionError, TypeError, ValueError):
        # Neither SQLite nor a file holds an edited value to its column's type.
        return ChainCheck(count, head, f"entry {count + 1} cannot be read")
    if not is_noted:
        return ChainCheck(count, head, "no entry has the noted hash: the trail was cut short or rewritten")
    return ChainCheck(count, head)
