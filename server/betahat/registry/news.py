"""What a server must learn to be up to date, whoever changed the store. The audit trail is the record of it."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from betahat.registry.aliases import Alias
from betahat.registry.schema import aliases, audit, audit_head

_HEAD = select(audit_head.c.sequence, audit_head.c.hash)
_MOVES = ("promote", "force_promote", "rollback", "delete_alias")


class Head(NamedTuple):
    sequence: int
    hash: str


class News(NamedTuple):
    head: Head
    # Nothing known before still holds: this is the first news, or the store was restored from a backup.
    is_fresh_start: bool
    aliases: dict[tuple[str, str], Alias | None]  # by model and alias; None for one that is gone
    deleted: frozenset[str] = frozenset()  # models, versions' refs, and data sets as `@name`

    def has_ended(self, name: str) -> bool:
        """Whether what is held under a version's ref, or a data set's `@name`, must be let go."""
        return self.is_fresh_start or name in self.deleted or name.partition("@")[0] in self.deleted


def since(connection: Connection, known: Head | None) -> News | None:
    """The transaction must see one snapshot throughout."""
    head, entries = Head(*connection.execute(_HEAD).one()), audit.c
    if head == known:
        return None
    if known is None or (
        known.sequence
        and connection.scalar(select(entries.hash).where(entries.sequence == known.sequence)) != known.hash
    ):
        return News(head, True, {(row.model, row.alias): Alias(*row) for row in connection.execute(aliases.select())})
    recent = select(entries.action, entries.model, entries.subject).where(entries.sequence > known.sequence)
    moved: dict[tuple[str, str], Alias | None] = {}
    deleted = set()
    for action, model, subject in connection.execute(recent):
        if action in _MOVES:
            moved[model, subject.partition("@")[2]] = None
        elif action in ("delete_version", "delete_model", "delete_dataset"):
            deleted.add(subject if model else f"@{subject}")
    if moved:
        touched = aliases.select().where(aliases.c.model.in_(recent.with_only_columns(entries.model)))
        moved |= {(row.model, row.alias): Alias(*row) for row in connection.execute(touched)}
    return News(head, False, moved, frozenset(deleted))
