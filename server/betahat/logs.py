"""Logs as one JSON object a line. Nothing that could hold a caller's data goes into them."""

import json
import logging
import os
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str] = ContextVar("request_id", default="")
# The W3C trace that the call in progress belongs to, and the caller's span in it.
trace: ContextVar[tuple[str, str] | None] = ContextVar("trace", default=None)
_logger = logging.getLogger("betahat")


def new_id() -> str:
    return os.urandom(12).hex()


def event(name: str, level: int = logging.INFO, **fields: object) -> None:
    _logger.log(level, name, extra={"fields": fields})


def describe(error: BaseException) -> dict[str, object]:
    """Where an exception came from, without its text, which may quote a patient's value."""
    frames = traceback.extract_tb(error.__traceback__)
    return {"error": type(error).__name__, "traceback": [f"{f.filename}:{f.lineno} {f.name}" for f in frames]}


class _JsonFormatter(logging.Formatter):
    def __init__(self, constant: dict[str, object]) -> None:
        super().__init__()
        self._constant = constant

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
        }
        if request_id.get():
            entry["request_id"] = request_id.get()
        if ids := trace.get():
            entry["trace_id"], entry["span_id"] = ids
        raised = describe(record.exc_info[1]) if record.exc_info and record.exc_info[1] else {}
        return json.dumps(entry | self._constant | getattr(record, "fields", {}) | raised, default=str)


def configure(level: str, **constant: object) -> None:
    """`constant` goes into every line."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter(constant))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    _logger.setLevel(level.upper())
