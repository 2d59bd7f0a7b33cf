"""What gates found. It is part of the audit trail, so it outlives the versions that it is about."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sqlalchemy import Connection, Row, select

from betahat.errors import Refusal
from betahat.modeling.gate import Check, Evidence
from betahat.modeling.manifest import StoredReport, stored_report
from betahat.plugin import Report
from betahat.registry import audit, gates, schema

_ACTIONS = {True: "gate_passed", False: "gate_failed"}
_ENTRIES, _KEPT = schema.audit.c, schema.evidence.c
_RUNS = select(_ENTRIES.sequence, _ENTRIES.time, _ENTRIES.subject, _ENTRIES.after, _KEPT.content)
_Run: TypeAlias = "Row[*tuple[Any, ...]]"


class EvidenceRecord(NamedTuple):
    sequence: int  # of its audit entry
    time: datetime
    ref: str  # empty for a fit that the gate kept from being stored
    evidence: Evidence


def add(connection: Connection, model: str, ref: str, evidence: Evidence, author: audit.Author) -> None:
    content = json.dumps(dataclasses.asdict(evidence), default=np.ndarray.tolist).encode()
    digest = hashlib.sha256(content).hexdigest()
    audit.record(connection, author, _ACTIONS[evidence.passed], model, ref or model, after=digest)
    sequence = select(schema.audit_head.c.sequence).scalar_subquery()
    connection.execute(schema.evidence.insert().values(sequence=sequence, content=content))


def page(connection: Connection, model: str, ref: str, before: int, limit: int) -> list[EvidenceRecord]:
    """Newest first. An empty `ref` means every version, and a `before` of 0 the first page."""
    # Saying it twice lets a database start from the few runs, and not from a model's many entries.
    query = _RUNS.where(_ENTRIES.sequence == _KEPT.sequence, _ENTRIES.sequence.in_(select(_KEPT.sequence).correlate()))
    query = query.where(_ENTRIES.model == model).order_by(_ENTRIES.sequence.desc()).limit(limit)
    query = query.where(_ENTRIES.subject == ref) if ref else query
    return [_record(row) for row in connection.execute(query.where(_ENTRIES.sequence < before) if before else query)]


def damaged(connection: Connection) -> Iterator[int]:
    """The audit entries whose evidence is gone or changed."""
    query = _RUNS.outerjoin_from(schema.audit, schema.evidence, _ENTRIES.sequence == _KEPT.sequence)
    rows = connection.execute(query.where(_ENTRIES.action.in_(_ACTIONS.values())).order_by(_ENTRIES.sequence))
    return (row.sequence for row in rows if not _is_sound(row))


def _is_sound(row: _Run) -> bool:
    return isinstance(row.content, bytes) and bool(hashlib.sha256(row.content).hexdigest() == row.after)


def _record(row: _Run) -> EvidenceRecord:
    if not _is_sound(row):
        raise Refusal("EVIDENCE_DAMAGED", f"the evidence of audit entry {row.sequence} was changed", "DATA_LOSS")
    fields = json.loads(row.content)
    # That turns the columns of numbers back into arrays.
    tables = stored_report(Report(tables=fields["report"]["tables"]), 0, 0).tables
    fields |= {
        "gate": gates.from_plain(fields["gate"]),
        "checks": [Check(**check) for check in fields["checks"]],
        "report": StoredReport(**fields["report"] | {"tables": tables}),
    }
    return EvidenceRecord(row.sequence, row.time, row.subject if "@" in row.subject else "", Evidence(**fields))
