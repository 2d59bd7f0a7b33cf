"""Models and their immutable versions."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select

from betahat.errors import Refusal, listed, quoted
from betahat.modeling.manifest import Artifact, FitSpec
from betahat.registry import audit
from betahat.registry.schema import aliases, models, receipts, versions

_SUMMARY = [versions.c[name] for name in ("model", "number", "digest", "estimator", "formula", "created")]


class VersionRecord(NamedTuple):
    model: str
    number: int
    digest: str
    estimator: str
    formula: str
    created: datetime
    aliases: Sequence[str] = ()

    @property
    def ref(self) -> str:
        return f"{self.model}@{self.number}"


class ModelRecord(NamedTuple):
    name: str
    version_count: int
    latest_version: int
    aliases: dict[str, int]


def add(
    connection: Connection, model: str, spec: FitSpec, artifact: Artifact, author: audit.Author, action: str = "fit"
) -> VersionRecord:
    bump = models.update().where(models.c.name == model).values(last_number=models.c.last_number + 1)
    number = connection.scalar(bump.returning(models.c.last_number))
    if number is None:
        number = 1
        connection.execute(models.insert(), {"name": model, "last_number": number})
    record = VersionRecord(model, number, artifact.digest, spec.estimator, spec.formula[:200], datetime.now(UTC))
    connection.execute(versions.insert(), record._asdict() | artifact._asdict())
    audit.record(connection, author, action, model, record.ref, after=artifact.digest)
    return record


def get(connection: Connection, model: str, number: int) -> VersionRecord:
    found = page(connection, model, number - 1, 1)
    if not found or found[0].number != number:
        raise Refusal("UNKNOWN_VERSION", f"the model {quoted(model)} has no version {number}", "NOT_FOUND")
    return found[0]


def artifact(connection: Connection, model: str, number: int) -> Artifact:
    columns = select(versions.c.manifest, versions.c.arrays, versions.c.digest)
    row = connection.execute(columns.where(*_is(model, number))).first()
    if row is None:
        get(connection, model, number)  # says which of the two is unknown
    return Artifact(*row or ())


def page(connection: Connection, model: str, after: int, limit: int) -> list[VersionRecord]:
    query = select(*_SUMMARY).where(versions.c.model == model, versions.c.number > after)
    rows = connection.execute(query.order_by(versions.c.number).limit(limit)).all()
    if not rows:
        get_model(connection, model)
    named = _aliases(connection, [model])[model]
    return [VersionRecord(*row)._replace(aliases=[name for name in named if named[name] == row.number]) for row in rows]


def every(connection: Connection) -> list[tuple[str, int]]:
    query = select(versions.c.model, versions.c.number).order_by(versions.c.model, versions.c.number)
    return [(model, number) for model, number in connection.execute(query)]


def get_model(connection: Connection, name: str) -> ModelRecord:
    found = _models(connection, versions.c.model == name, 1)
    if not found:
        raise Refusal("UNKNOWN_MODEL", f"there is no model {quoted(name)}", "NOT_FOUND")
    return found[0]


def model_page(connection: Connection, after: str, limit: int) -> list[ModelRecord]:
    return _models(connection, versions.c.model > after, limit)


def delete(connection: Connection, model: str, number: int, author: audit.Author) -> None:
    record = get(connection, model, number)
    if record.aliases:
        raise Refusal(
            "VERSION_IN_USE",
            f"the alias {listed(record.aliases)} points to {quoted(record.ref)}; move or delete the alias first",
            "FAILED_PRECONDITION",
        )
    connection.execute(versions.delete().where(*_is(model, number)))
    its_fit = (receipts.c.model == model, receipts.c.number == number, receipts.c.alias.is_(None))
    connection.execute(receipts.delete().where(*its_fit))
    audit.record(connection, author, "delete_version", model, record.ref, before=record.digest)


def delete_model(connection: Connection, model: str, author: audit.Author) -> None:
    """Its aliases must be gone already."""
    count = connection.execute(versions.delete().where(versions.c.model == model)).rowcount
    connection.execute(receipts.delete().where(receipts.c.model == model))
    audit.record(connection, author, "delete_model", model, model, before=f"versions: {count}")


def _is(model: str, number: int) -> tuple[ColumnElement[bool], ...]:
    return versions.c.model == model, versions.c.number == number


def _models(connection: Connection, condition: ColumnElement[bool], limit: int) -> list[ModelRecord]:
    query = select(versions.c.model, func.count(), func.max(versions.c.number)).where(condition)
    rows = connection.execute(query.group_by(versions.c.model).order_by(versions.c.model).limit(limit)).all()
    named = _aliases(connection, [name for name, _, _ in rows])
    return [ModelRecord(name, count, latest, named[name]) for name, count, latest in rows]


def _aliases(connection: Connection, names: Sequence[str]) -> dict[str, dict[str, int]]:
    named: dict[str, dict[str, int]] = {name: {} for name in names}
    for row in connection.execute(aliases.select().where(aliases.c.model.in_(names)).order_by(aliases.c.alias)):
        named[row.model][row.alias] = row.number
    return named
