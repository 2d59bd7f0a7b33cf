"""scenario.json, run by each client on a new server: the outcomes that it expects, and the same bits as Python's."""

import functools
import json
import math
import tempfile
from pathlib import Path

import numpy as np
import pytest
from programs import LANGUAGES, OTHERS, Runner

from support import Server

SCENARIO = json.loads(Path(__file__).with_name("scenario.json").read_text(encoding="utf-8"))
STEPS = {step["title"]: step for step in SCENARIO["steps"]}


@functools.cache
def named_table(name):
    """A `random` one has that many rows: of the given levels, or of numbers of the given width."""
    table = SCENARIO["tables"][name]
    if "random" not in table:
        return table
    random, rows = np.random.default_rng(0), table["random"]

    def column(kind):
        if isinstance(kind, list):
            return random.choice(np.array(kind, object), rows).tolist()
        return random.normal(size=rows).tolist() if kind == 1 else {"rows": random.normal(size=(rows, kind)).tolist()}

    kinds = table["columns"] | {f"x{number}": 1 for number in range(table.get("more", 0))}
    return {name: column(kind) for name, kind in kinds.items()}


def resolved(fields, outcomes):
    """Puts in the named tables, and for a digest `$TITLE` that of the step with this title."""
    found = {name: named_table(fields[name]) for name in ("data", "test") if isinstance(fields.get(name), str)}
    if "digest" in fields:
        found["digest"] = outcomes[fields["digest"].removeprefix("$")]["digest"]
    return fields | found


@functools.cache
def outcomes_of(language):
    outcomes = {}
    with tempfile.TemporaryDirectory() as folder, Runner(language) as run:
        server = Server(Path(folder))
        try:
            run("connect", address=server.address)
            for title, step in STEPS.items():
                fields = {name: value for name, value in step.items() if name not in ("title", "expect")}
                outcomes[title] = run(**resolved(fields, outcomes))
        finally:
            server.stop()
    return outcomes


def meets(found, expected):
    """An object may have more members than are expected. Numbers must agree to 12 digits."""
    if isinstance(expected, dict):
        return all(name in found and meets(found[name], value) for name, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(meets, found, expected))
    if isinstance(found, float) and (expected == "NaN" or isinstance(expected, float)):
        return math.isnan(found) if expected == "NaN" else float(found) == pytest.approx(expected, rel=1e-12)
    return found == expected


def comparable(outcome):
    """Each client has its own words for an error that never reached the server."""
    return outcome | {"message": ""} if outcome.get("logged") is False else outcome


@pytest.mark.parametrize("language", LANGUAGES)
def test_each_step_has_its_outcome(language):
    outcomes = outcomes_of(language)
    missed = {
        title: outcome
        for title, outcome in outcomes.items()
        if not meets(outcome, resolved(STEPS[title]["expect"], outcomes))
        or ("code" in outcome and not STEPS[title]["expect"].keys() & {"code", "reason"})
    }
    assert missed == {}


@pytest.mark.parametrize("language", OTHERS)
def test_the_bits_and_errors_are_those_of_python(language):
    ours, pythons = outcomes_of(language), outcomes_of("python")
    # The client's clock and the server's race to end this one.
    compared = STEPS.keys() - {"a deadline"}
    assert [title for title in compared if comparable(ours[title]) != comparable(pythons[title])] == []
