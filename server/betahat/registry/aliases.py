"""Names that point to versions, and the way back."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, func, select

from betahat.errors import Refusal, quoted
from betahat.registry import audit, versions
from betahat.registry.schema import alias_history, aliases


class Alias(NamedTuple):
    model: str
    alias: str
    number: int
    digest: str

    @property
    def name(self) -> str:
        return f"{self.model}@{self.alias}"

    @property
    def ref(self) -> str:
        return f"{self.model}@{self.number}"


def every(connection: Connection) -> list[Alias]:
    return [Alias(*row) for row in connection.execute(aliases.select())]


def find(connection: Connection, model: str, alias: str) -> Alias | None:
    row = connection.execute(aliases.select().where(*_is(aliases, model, alias))).first()
    return Alias(*row) if row else None


def get(connection: Connection, model: str, alias: str) -> Alias:
    if found := find(connection, model, alias):
        return found
    latest = f"{model}@{versions.get_model(connection, model).latest_version}"
    raise Refusal(
        "NOT_PROMOTED",
        f"no version of {quoted(model)} is {quoted(alias)}: promote one, or ask for a version such as {quoted(latest)}",
        "FAILED_PRECONDITION" if alias == "live" else "NOT_FOUND",
    )


def promote(connection: Connection, current: Alias | None, target: Alias, author: audit.Author, forced: bool) -> None:
    if current is None:
        connection.execute(aliases.insert(), target._asdict())
    else:
        where = _is(alias_history, current.model, current.alias)
        depth = connection.scalar(select(func.max(alias_history.c.depth)).where(*where)) or 0
        connection.execute(alias_history.insert(), current._asdict() | {"depth": depth + 1})
        _point(connection, target)
    action = "force_promote" if forced else "promote"
    audit.record(connection, author, action, target.model, target.name, current.ref if current else "", target.ref)


def roll_back(connection: Connection, current: Alias, author: audit.Author) -> Alias:
    where = _is(alias_history, current.model, current.alias)
    # Deleting a version can leave the same number on both sides of the gap.
    earlier = alias_history.select().where(*where, alias_history.c.number != current.number)
    row = connection.execute(earlier.order_by(alias_history.c.depth.desc()).limit(1)).first()
    if row is None:
        raise Refusal(
            "NO_EARLIER_VERSION", f"{quoted(current.name)} has no earlier version to go back to", "FAILED_PRECONDITION"
        )
    target = current._replace(number=row.number, digest=versions.get(connection, current.model, row.number).digest)
    connection.execute(alias_history.delete().where(*where, alias_history.c.depth >= row.depth))
    _point(connection, target)
    audit.record(connection, author, "rollback", target.model, target.name, current.ref, target.ref)
    return target


def delete(connection: Connection, current: Alias, author: audit.Author) -> None:
    for table in (alias_history, aliases):
        connection.execute(table.delete().where(*_is(table, current.model, current.alias)))
    audit.record(connection, author, "delete_alias", current.model, current.name, before=current.ref)


def _point(connection: Connection, target: Alias) -> None:
    where = _is(aliases, target.model, target.alias)
    connection.execute(aliases.update().where(*where).values(number=target.number, digest=target.digest))


def _is(table: Table, model: str, alias: str) -> tuple[ColumnElement[bool], ...]:
    return table.c.model == model, table.c.alias == alias
