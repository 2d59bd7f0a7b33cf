"""Each model's gate."""

import dataclasses
import json
from typing import Any

from sqlalchemy import Connection, select

from betahat.errors import Refusal, quoted
from betahat.modeling.gate import Gate
from betahat.registry import audit
from betahat.registry.schema import gates


def find(connection: Connection, model: str) -> Gate | None:
    definition = _definition(connection, model)
    return from_plain(json.loads(definition)) if definition else None


def get(connection: Connection, model: str) -> Gate:
    if gate := find(connection, model):
        return gate
    raise Refusal("NO_GATE", f"{quoted(model)} has no gate", "NOT_FOUND")


def put(connection: Connection, model: str, gate: Gate, author: audit.Author) -> None:
    before, after = _definition(connection, model), json.dumps(dataclasses.asdict(gate))
    if before != after:
        connection.execute(gates.delete().where(gates.c.model == model))
        connection.execute(gates.insert(), {"model": model, "dataset": gate.dataset, "definition": after})
        audit.record(connection, author, "set_gate", model, model, before, after)


def delete(connection: Connection, model: str, author: audit.Author) -> None:
    get(connection, model)
    audit.record(connection, author, "delete_gate", model, model, before=_definition(connection, model))
    connection.execute(gates.delete().where(gates.c.model == model))


def models_tested_on(connection: Connection, dataset: str) -> list[str]:
    return list(connection.scalars(select(gates.c.model).where(gates.c.dataset == dataset).order_by(gates.c.model)))


def from_plain(fields: dict[str, Any]) -> Gate:
    return dataclasses.replace(Gate(**fields), costs=list(map(tuple, fields["costs"])))


def _definition(connection: Connection, model: str) -> str:
    return connection.scalar(select(gates.c.definition).where(gates.c.model == model)) or ""
