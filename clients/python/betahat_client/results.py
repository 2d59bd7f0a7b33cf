"""What the client's calls return."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

import numpy as np
from google.protobuf.json_format import MessageToDict
from numpy.typing import NDArray

from betahat_client.errors import BetahatError, bad_response
from betahat_wire.table import TableError, to_mapping
from betahat_wire.v1 import prediction_pb2, registry_pb2, table_pb2, training_pb2

# Floats, where a number that does not exist is NaN; or objects, each a `str` or None.
Table = dict[str, NDArray[Any]]


def _join(parts: Iterable[table_pb2.Table]) -> Table:
    first, *rest = map(to_mapping, parts)
    return {name: np.concatenate([first[name], *(part[name] for part in rest)]) for name in first} if rest else first


class Prediction(Table):
    """A table that knows the version that made it. Read `status` before any number."""

    def __init__(self, responses: Sequence[prediction_pb2.PredictResponse]) -> None:
        super().__init__(_join(response.predictions for response in responses))
        if not len(self["status"]):
            # With no rows, the wire cannot tell text from numbers.
            self.update({name: self[name].astype(object) for name in self.keys() & {"label", "status", "reason"}})
        self.ref: str = responses[0].ref
        self.digest: str = responses[0].digest
        self.event: str | None = responses[0].event or None

    @classmethod
    def checked(cls, responses: Sequence[prediction_pb2.PredictResponse], rows: int, digest: str | None) -> Self:
        """Only if it answers that many rows, all from one version, which has any pinned `digest`."""
        if not responses:
            raise bad_response("is missing")
        if any(response.digest != (digest or responses[0].digest) for response in responses):
            raise bad_response("comes from another version than the pinned one")
        try:
            prediction = cls(responses)
            is_whole = len(prediction["status"]) == len(prediction["reason"]) == rows
        except (KeyError, TableError):
            is_whole = False
        if not is_whole:
            raise bad_response(f"is not a table with a status for each of {rows:,} rows")
        return prediction


@dataclass(frozen=True)
class Report:
    stats: dict[str, float] = field(repr=False)
    tables: dict[str, Table] = field(repr=False)
    notes: list[str]

    @staticmethod
    def of(message: table_pb2.Report) -> "Report":
        parts: dict[str, list[table_pb2.Table]] = {}
        for part in message.tables:
            parts.setdefault(part.name, []).append(part.table)
        stats = {stat.name: stat.value for stat in message.stats}
        return Report(stats, {name: _join(tables) for name, tables in parts.items()}, message.notes[:])


@dataclass(frozen=True)
class Evaluation(Report):
    ref: str  # the version that was judged


@dataclass(frozen=True)
class Gate:
    dataset: str
    dataset_digest: str
    criteria: list[str]
    aliases: list[str]
    response: str | None
    event: str | None
    weights: str | None
    costs: dict[str, dict[str, float]]

    @classmethod
    def of(cls, message: registry_pb2.Gate) -> Self:
        costs: dict[str, dict[str, float]] = {}
        for one in message.costs:
            costs.setdefault(one.truth, {})[one.predicted] = one.cost
        fixed = message.dataset, message.dataset_digest, message.criteria[:], message.aliases[:]
        return cls(*fixed, message.response or None, message.event or None, message.weights or None, costs)


@dataclass(frozen=True)
class Check:
    criterion: str
    value: float
    bound: float  # NaN for a margin that has no live figure
    passed: bool


@dataclass(frozen=True)
class Evidence(Report):
    """One run of a gate, with `evaluate`'s report."""

    sequence: int  # of its audit entry
    time: datetime
    ref: str | None  # None for a fit that failed, and so was not stored
    digest: str
    alias: str
    passed: bool
    gate: Gate
    live_ref: str | None
    checks: list[Check]
    problem: str | None  # why the version could not be judged at all

    @classmethod
    def whole(cls, message: registry_pb2.Evidence) -> Self:
        return cls(
            **vars(Report.of(message.report)),
            sequence=message.sequence,
            time=message.time.ToDatetime(UTC),
            ref=message.ref or None,
            digest=message.digest,
            alias=message.alias,
            passed=message.passed,
            gate=Gate.of(message.gate),
            live_ref=message.live_ref or None,
            checks=[Check(one.criterion, one.value, one.bound, one.passed) for one in message.checks],
            problem=message.problem or None,
        )


@dataclass(frozen=True)
class Input:
    name: str
    width: int  # 0 for a categorical column
    levels: list[str]
    minimum: float | None
    maximum: float | None
    axis: list[float]
    unit: str | None
    plausible_minimum: float | None
    plausible_maximum: float | None

    @classmethod
    def of(cls, message: registry_pb2.Input) -> Self:
        has = message.HasField
        return cls(
            message.name,
            message.width,
            message.levels[:],
            message.minimum if has("minimum") else None,
            message.maximum if has("maximum") else None,
            message.axis[:],
            message.unit or None,
            message.plausible_minimum if has("plausible_minimum") else None,
            message.plausible_maximum if has("plausible_maximum") else None,
        )


@dataclass(frozen=True)
class VersionSummary:
    ref: str
    digest: str
    estimator: str
    formula: str
    created: datetime
    aliases: list[str]

    @staticmethod
    def of(message: registry_pb2.Version) -> "VersionSummary":
        created = message.create_time.ToDatetime(UTC)
        return VersionSummary(
            message.ref, message.digest, message.estimator, message.formula, created, message.aliases[:]
        )


@dataclass(frozen=True)
class Version(VersionSummary):
    """A version with its report: `stats`, `tables` and `notes`."""

    params: dict[str, Any]
    weights: str | None
    seed: int
    data_digest: str = field(repr=False)
    inputs: list[Input] = field(repr=False)
    response: str | None
    response_unit: str | None
    classes: list[str]
    event: str | None
    intervals: list[str]
    libraries: dict[str, str] = field(repr=False)
    stats: dict[str, float] = field(repr=False)
    tables: dict[str, Table] = field(repr=False)
    notes: list[str]
    evidence: list[Evidence] = field(repr=False)  # its latest five runs of a gate, newest first

    @classmethod
    def merged(cls, parts: Iterable[registry_pb2.GetVersionResponse]) -> Self:
        whole = registry_pb2.GetVersionResponse()
        for part in parts:
            whole.MergeFrom(part)
        return cls.whole(whole.version, whole.report)

    @classmethod
    def whole(cls, message: registry_pb2.Version, report: table_pb2.Report) -> Self:
        details = message.details
        return cls(
            **vars(VersionSummary.of(message)),
            params=dict(sorted(MessageToDict(details.params).items())),
            weights=details.weights or None,
            seed=details.seed,
            data_digest=details.data_digest,
            inputs=list(map(Input.of, details.inputs)),
            response=details.response or None,
            response_unit=details.response_unit or None,
            classes=details.classes[:],
            event=details.event or None,
            intervals=details.intervals[:],
            libraries=dict(sorted(details.libraries.items())),
            **vars(Report.of(report)),
            evidence=list(map(Evidence.whole, details.evidence)),
        )


@dataclass(frozen=True)
class Model:
    name: str
    version_count: int
    latest_version: int
    aliases: dict[str, int]

    @classmethod
    def of(cls, message: registry_pb2.Model) -> Self:
        return cls(message.name, message.version_count, message.latest_version, dict(sorted(message.aliases.items())))


@dataclass(frozen=True)
class Dataset:
    """An uploaded table. Pass it to `fit` in place of the rows."""

    name: str
    digest: str
    row_count: int
    column_count: int
    size_bytes: int
    created: datetime

    @classmethod
    def of(cls, message: registry_pb2.Dataset) -> Self:
        created = message.create_time.ToDatetime(UTC)
        return cls(message.name, message.digest, message.row_count, message.column_count, message.size_bytes, created)


@dataclass(frozen=True)
class AliasChange:
    alias: str
    previous_ref: str | None
    ref: str

    @classmethod
    def of(cls, message: registry_pb2.AliasChange) -> Self:
        return cls(message.alias, message.previous_ref or None, message.ref)


@dataclass(frozen=True)
class AuditEntry:
    sequence: int
    time: datetime
    actor: str
    action: str
    subject: str
    before: str
    after: str
    reason: str
    request_id: str
    model: str
    hash: str

    @classmethod
    def of(cls, message: registry_pb2.AuditEntry) -> Self:
        fields: dict[str, Any] = {name: getattr(message, name) for name in cls.__dataclass_fields__}
        fields["time"] = message.time.ToDatetime(UTC)
        return cls(**fields)


@dataclass(frozen=True)
class AuditCheck:
    sound: bool
    entry_count: int  # those before any break
    head: str  # the hash of the last of them
    problem: str | None

    @classmethod
    def of(cls, message: registry_pb2.VerifyAuditResponse) -> Self:
        return cls(message.sound, message.entry_count, message.head, message.problem or None)


@dataclass(frozen=True)
class Job:
    id: str
    state: str  # queued, running, succeeded, failed or cancelled
    stage: str
    fraction: float | None
    ref: str | None
    error: BetahatError | None
    kind: str  # fit, path, validate, evaluate, gate or import
    model: str | None
    estimator: str | None
    created: datetime | None

    @classmethod
    def of(cls, message: training_pb2.Job) -> Self:
        error = message.error
        return cls(
            message.id,
            training_pb2.JobState.Name(message.state).removeprefix("JOB_STATE_").lower(),
            message.stage,
            message.fraction if message.HasField("fraction") else None,
            message.ref or None,
            BetahatError(error.code, error.reason, error.message) if error.code else None,
            message.kind,
            message.model or None,
            message.estimator or None,
            message.create_time.ToDatetime(UTC) if message.HasField("create_time") else None,
        )


@dataclass(frozen=True)
class Method:
    """An estimator, or a function for formulas."""

    name: str
    summary: str
    params_schema: dict[str, Any]
    provider: str
    traits: list[str]

    @classmethod
    def of(cls, message: training_pb2.Method) -> Self:
        schema = MessageToDict(message.params_schema)
        return cls(message.name, message.summary, schema, message.provider, message.traits[:])
