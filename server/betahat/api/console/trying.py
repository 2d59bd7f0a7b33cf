"""Try it: a form made from a version's inputs. Its values go in the body, since addresses are logged and kept."""

import json
import re
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from betahat.api.console import snippets
from betahat.api.console.visit import Visit
from betahat.api.http.exchange import Reply
from betahat.api.jsonform import text
from betahat.api.jsonform.reading import read_requests
from betahat.display.answer import Answer
from betahat.errors import Refusal, quoted
from betahat.modeling.manifest import Manifest
from betahat_client import Input, Prediction, Version
from betahat_wire.v1.prediction_pb2 import PredictRequest

Row = dict[str, Any]

_MOST_FIELDS = 60
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
# In a block, a comma between digits could be a decimal one. If it is, the count comes out wrong and is refused.
_BETWEEN_NUMBERS = re.compile(r"[\s,;\[\]]+")


async def form(visit: Visit) -> Reply:
    version, sent = await _version(visit), {}
    if "example" in visit.query:
        manifest = (await visit.service.releases.describe(version.ref))[1]
        sent = await visit.aside(lambda: _as_fields(version, _example(version, manifest)))
    return await _page(visit, version, sent)


async def predict(visit: Visit) -> Reply:
    sent, version = await visit.form(), await _version(visit)
    interval = sent.get("interval") if sent.get("interval") in version.intervals else None
    try:
        row = await visit.aside(lambda: _read(version, sent))
        prediction = await _ask(visit, version, {"rows": [row], "interval": interval})
    except Refusal as refusal:
        return await _page(visit, version, sent, refusal)
    calls = await visit.aside(lambda: snippets.calls(version.ref, row, interval, visit.origin))
    return await _page(visit, version, sent, answer=Answer(version, prediction, interval), calls=calls)


async def _version(visit: Visit) -> Version:
    visit.admit("Predict", visit.ref.partition("@")[0])
    return await visit.aside((await visit.unread(visit.ref)).version)


async def _page(
    visit: Visit, version: Version, sent: Mapping[str, str], refusal: Refusal | None = None, **values: Any
) -> Reply:
    values = {"answer": None, "calls": {}, "fields": _fields(version)} | values
    return await visit.page("try.html", refusal, version=version, sent=sent, **values)


async def _ask(visit: Visit, version: Version, body: dict[str, Any]) -> Prediction:
    is_a_sum = "smooths" in version.tables or "coefficients" in version.tables
    options = {"model": version.ref, "expected_digest": version.digest, "on_invalid": "skip", "contributions": is_a_sum}
    (request,) = cast(list[PredictRequest], await visit.aside(lambda: read_requests(PredictRequest, body | options)))
    try:
        responses = await visit.send("Predict", request)
    except Refusal as refusal:
        # Only the estimator knows for sure whether it has contributions.
        if refusal.reason != "UNSUPPORTED" or not request.contributions:
            raise
        request.contributions = False
        responses = await visit.send("Predict", request)
    return await visit.aside(lambda: Prediction(responses))


def _fields(version: Version) -> list[Input]:
    """None where there are too many, and the row is given as JSON. A column that is a number and a factor has one."""
    distinct = {one.name: one for one in reversed(version.inputs)}
    return [one for one in version.inputs if distinct[one.name] is one] if len(distinct) <= _MOST_FIELDS else []


def _read(version: Version, sent: Mapping[str, str]) -> Row:
    """Fields are named by their places, since a column may have any name."""
    if fields := _fields(version):
        return {one.name: _value(one, sent.get(f"input-{place}", "")) for place, one in enumerate(fields)}
    if not isinstance(row := text.load(sent.get("row", "").encode() or b"{}"), dict):
        raise Refusal("INVALID_JSON", 'the row must be an object, such as `{"age": 61}`')
    return {one.name: row[one.name] for one in version.inputs if one.name in row}


def _value(one: Input, typed: str) -> str | float | list[float]:
    if not typed:
        raise Refusal("MISSING_VALUE", f"{quoted(one.name)} needs a value")
    if not one.width:
        # A level is sent as its place, which a browser cannot change as it does spaces and line breaks.
        return {str(place): level for place, level in enumerate(one.levels)}.get(typed, typed)
    pieces = [typed.strip()] if one.width == 1 else list(filter(None, _BETWEEN_NUMBERS.split(typed)))
    for piece in pieces:
        if len(piece) > 100 or not _NUMBER.fullmatch(piece.replace("−", "-")):
            message = f"{quoted(one.name)} has {quoted(piece)}, which is not a number; write it as `1234.5`"
            raise Refusal("INVALID_TABLE", message)
    if len(pieces) != one.width:
        raise Refusal("WRONG_WIDTH", f"{quoted(one.name)} needs {one.width:,} numbers, and has {len(pieces):,}")
    numbers = [float(piece.replace("−", "-")) for piece in pieces]
    return numbers if one.width > 1 else numbers[0]


def _example(version: Version, manifest: Manifest) -> Row:
    """The middle of each training range, which is nobody's row."""
    known, domain = manifest.fitted.recipe.inputs, manifest.fitted.domain
    middles, reaches = (domain.minimum + domain.maximum) / 2, domain.maximum - domain.minimum
    decimals = np.clip(2 - np.floor(np.log10(np.where(reaches > 0, reaches, 1e-12))), 0, 300).astype(int)
    row: Row = {one.name: one.levels[0] if one.levels else "new" for one in version.inputs if not one.width}
    start = 0
    for name, width in zip(known.names, known.widths, strict=True):
        # A spectrum's signal may be far smaller than its range.
        values = [round(float(middles[at]), decimals[at] + 3 * (width > 1)) for at in range(start, start + width)]
        row[name], start = values if width > 1 else values[0], start + width
    return row


def _as_fields(version: Version, row: Row) -> dict[str, str]:
    if not (fields := _fields(version)):
        return {"row": json.dumps(row, ensure_ascii=False)}
    texts = ("0" if one.levels else str(row[one.name]).strip("[]").removesuffix(".0") for one in fields)
    return {f"input-{place}": typed for place, typed in enumerate(texts)}
