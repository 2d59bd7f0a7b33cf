"""The JSON API: each route runs one gRPC method. A prediction, like gRPC's own, takes a shorter way."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import Message

from betahat.api.answering import SMALL_BYTES, Answerer
from betahat.api.calls import Operation
from betahat.api.http.exchange import Endpoint, Exchange, Reply, aside
from betahat.api.jsonform import text
from betahat.api.jsonform.fields import request_fields
from betahat.api.jsonform.long_arrays import read_body
from betahat.api.jsonform.reading import find_field, from_text, is_wire_table, read_requests
from betahat.api.jsonform.spelling import write_table
from betahat.api.jsonform.tables import read_table
from betahat.api.jsonform.writing import write_message
from betahat.api.moulds import Asked
from betahat.api.prediction import asked_by, check_fits_json
from betahat.api.tables import to_frame
from betahat.design.frame import Frame
from betahat.errors import Refusal, quoted
from betahat.modeling.prediction import Answers
from betahat.service.serving import Served
from betahat_wire.v1.prediction_pb2 import PredictRequest

T = TypeVar("T")


class Route(NamedTuple):
    verb: str
    path: str  # each {name} is a field of the request
    operation: str
    summary: str


ROUTES = (
    Route("POST", "/v1/models/{model}/predict", "Predict", "Predict rows from a version or an alias."),
    Route("POST", "/v1/models/{model}/fit", "Fit", "Fit a model and store it as a new version."),
    Route("POST", "/v1/path", "Path", "Fit along a grid of parameters, and store nothing."),
    Route("POST", "/v1/models/{ref}/evaluate", "Evaluate", "Judge a version on rows with known responses."),
    Route("POST", "/v1/validate", "Validate", "Judge a way of fitting by resampling, and store nothing."),
    Route("GET", "/v1/estimators", "ListEstimators", "List the estimators and the functions for formulas."),
    Route("GET", "/v1/jobs", "ListJobs", "List the jobs that are queued or running."),
    Route("GET", "/v1/jobs/{id}", "GetJob", "Get a job's state."),
    Route("POST", "/v1/jobs/{id}/cancel", "CancelJob", "Stop a job."),
    Route("GET", "/v1/models", "ListModels", "List models."),
    Route("GET", "/v1/models/{name}", "GetModel", "Get a model and its aliases."),
    Route("DELETE", "/v1/models/{name}", "DeleteModel", "Erase every version of a model."),
    Route("GET", "/v1/models/{model}/versions", "ListVersions", "List a model's versions."),
    Route("GET", "/v1/versions/{ref}", "GetVersion", "Get a version and its report."),
    Route("DELETE", "/v1/versions/{ref}", "DeleteVersion", "Erase a version."),
    Route("POST", "/v1/versions/{ref}/export", "ExportVersion", "Get a version as one file, in base64."),
    Route("POST", "/v1/models/{model}/import", "ImportVersion", "Store an exported file as a new version."),
    Route("POST", "/v1/models/{ref}/promote", "Promote", "Point an alias at a version."),
    Route("POST", "/v1/models/{model}/rollback", "Rollback", "Undo an alias's latest promotion."),
    Route("DELETE", "/v1/models/{model}/aliases/{alias}", "DeleteAlias", "Remove an alias."),
    Route("PUT", "/v1/models/{model}/gate", "SetGate", "Set the criteria for a model's promotions."),
    Route("GET", "/v1/models/{model}/gate", "GetGate", "Get a model's gate."),
    Route("DELETE", "/v1/models/{model}/gate", "DeleteGate", "Remove a model's gate."),
    Route("GET", "/v1/models/{ref}/evidence", "ListEvidence", "List what a model's gate found."),
    Route("GET", "/v1/datasets", "ListDatasets", "List data sets."),
    Route("PUT", "/v1/datasets/{name}", "UploadDataset", "Keep a table for later fits."),
    Route("GET", "/v1/datasets/{name}", "GetDataset", "Describe a data set."),
    Route("DELETE", "/v1/datasets/{name}", "DeleteDataset", "Erase a data set."),
    Route("GET", "/v1/audit", "ListAuditEntries", "List the changes made to the store."),
    Route("GET", "/v1/audit/verify", "VerifyAudit", "Check the audit trail's hash chain."),
)
# The query parameter that chooses the form of a reply's tables.
TABLES, TABLE_FORMS = "tables", ("rows", "columns")


def endpoints(operations: Mapping[str, Operation], answerer: Answerer) -> Iterator[Endpoint]:
    predict = functools.partial(_predict, answerer)
    for verb, path, name, _ in ROUTES:
        yield Endpoint(verb, path, name, predict if name == "Predict" else functools.partial(_handle, operations[name]))


async def _predict(answerer: Answerer, exchange: Exchange) -> Reply:
    answerer.door.admit("Predict", exchange.path_values["model"].partition("@")[0], exchange)
    (asked, frame), as_columns = await _read(exchange, PredictRequest, _read_question)
    served, answers = await answerer.answer_alone(asked, frame)
    check_fits_json(answers)
    is_small = 8 * answers.rows * len(answers.numbers) < SMALL_BYTES
    return await aside(is_small, _write_answers, served, answers, as_columns)


def _read_question(kind: type[PredictRequest], body: dict[str, Any]) -> tuple[Asked, Frame]:
    rows = None if is_wire_table(body.get("rows")) else body.pop("rows", None)
    (request,) = read_requests(kind, body)
    frame = to_frame(request.rows)[0] if rows is None else read_table(rows)
    return asked_by(request), frame


def _write_answers(served: Served, answers: Answers, as_columns: bool) -> Reply:
    about = {"ref": served.ref, "digest": served.digest, "event": served.event}
    return Reply(text.dump(about | {"predictions": write_table(answers.columns(), as_columns)}))


async def _handle(operation: Operation, exchange: Exchange) -> Reply:
    requests, as_columns = await _read(exchange, operation.request_kind, read_requests)
    running = operation.responses(requests, exchange)
    parts = await (exchange.while_connected(running) if operation.method.server_streaming else running)
    return await aside(sum(part.ByteSize() for part in parts) < SMALL_BYTES, _write, parts, as_columns)


def _write(parts: list[Message], as_columns: bool) -> Reply:
    return Reply(text.dump(write_message(_merged(parts), as_columns)))


async def _read(exchange: Exchange, kind: type[Message], read: Callable[[Any, dict[str, Any]], T]) -> tuple[T, bool]:
    """What `read` makes of the request's fields, and whether the reply's tables are wanted as columns."""

    def read_fields(body: Any) -> tuple[T, bool]:
        fields = _all_fields(kind, exchange, body)
        if (form := fields.pop(TABLES, "rows")) not in TABLE_FORMS:
            raise Refusal("INVALID_FIELD", f"`{TABLES}` must be `rows` or `columns`")
        return read(kind, fields), form == "columns"

    content = await exchange.body()
    return await aside(len(content) < SMALL_BYTES, read_body, content or b"{}", read_fields)


def _all_fields(kind: type[Message], exchange: Exchange, body: Any) -> dict[str, Any]:
    """A field may come in the path, the query or the body."""
    if not isinstance(body, dict):
        raise Refusal("INVALID_JSON", f"the body must be an object, not {text.kind_of(body)}; a table goes in `rows`")
    fields = request_fields(kind.DESCRIPTOR)
    for key, word in (*exchange.path_values.items(), *exchange.query()):
        value = word if key == TABLES else from_text(find_field(fields, key), word)
        if body.setdefault(key, value) != value:
            raise Refusal("INVALID_FIELD", f"{quoted(key)} is given twice, with different values")
    return body


def _merged(parts: list[Any]) -> Any:
    """As protobuf merges, but a job's state replaces the one before, and chunks of bytes are joined."""
    whole = parts[0]
    chunked = [field.name for field in whole.DESCRIPTOR.fields if field.type == field.TYPE_BYTES]
    joined = {name: b"".join(getattr(part, name) for part in parts) for name in chunked}
    for part in parts[1:]:
        if hasattr(part, "job") and part.HasField("job"):
            whole.ClearField("job")
        whole.MergeFrom(part)
    for name, content in joined.items():
        setattr(whole, name, content)
    return whole
