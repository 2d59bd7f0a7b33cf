"""The quick ways of reading and writing JSON, held against the plain ones."""

import functools
import itertools
import json
import math
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from betahat import limits
from betahat.api.columns import columns_of
from betahat.api.inference import rest
from betahat.api.jsonform import long_arrays, text
from betahat.api.jsonform.numbers import exact_numbers
from betahat.api.jsonform.spelling import write_table
from betahat.api.jsonform.tables import read_table
from betahat.errors import Refusal
from betahat_wire.table import encode_texts

ODD_NUMBERS = [
    *["0", "1", "-0", "-0.0", "1E+2", "5e-324", "1e-999", "1e999", "-1e999", "1e300", "null", "null"],
    *[str(sign * (2**power + more)) for sign in (1, -1) for power in (53, 63, 64) for more in (-1, 1)],
]
NOT_NUMBERS = ["true", "false", '"1"', '"a],"', '"},"', '"12:30"', '"a\\": 1"', "[]", "[1]", "[[1]]", "{}", '{"a":1}']
NOT_JSON = ["NaN", "Infinity", "01", "1.", "+1", "", "1,", "1 2", "[1", "1]", '"', '"\\ud800"', "[" * 300 + "]" * 300]


class Bodies:
    """Makes JSON text that is mostly sound, in one of the usual styles."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.comma, self.colon = self.random.choice([(",", ":"), (", ", ": "), ("\n ,\t", " :\r\n")])
        self.rows, self.faults = self.random.randint(1, 25), self.random.choice([0, 0.003, 0.01, 0.03])

    def is_faulty(self):
        return self.random.random() < self.faults

    def array(self, items):
        items = [item for item in items if not self.is_faulty()]
        return f"[{self.comma.join(items)}]"

    def object(self, pairs):
        pairs = [pair for pair in pairs for _ in range(self.random.choice([0, 0, 2]) if self.is_faulty() else 1)]
        if self.is_faulty():
            self.random.shuffle(pairs)
        return "{" + self.comma.join(f'"{key}"{self.colon}{value}' for key, value in pairs) + "}"

    def cell(self, kind):
        if self.is_faulty():
            return self.random.choice(self.random.choice([ODD_NUMBERS, ODD_NUMBERS, NOT_NUMBERS, NOT_JSON]))
        if kind == "block":
            return self.array(self.cell("float") for _ in range(3))
        if kind == "text":
            return self.random.choice(['"east"', '"west"', '"08:15"', '"é"'])
        return repr(self.random.gauss(0, 9) if kind == "float" else self.random.randrange(-2, 300))

    def kinds(self):
        return {name: self.random.choice(["float", "float", "integer", "text", "block"]) for name in "abc"}

    def as_rows(self):
        kinds = self.kinds().items()
        rows = (self.object((name, self.cell(kind)) for name, kind in kinds) for _ in range(self.rows))
        return self.object([("rows", self.array(rows))])

    def as_columns(self):
        columns = ((name, self.array(map(self.cell, [kind] * self.rows))) for name, kind in self.kinds().items())
        return self.object([("rows", self.object(columns))])

    def as_tensors(self):
        return self.object([("inputs", self.array(self.tensor(*pair) for pair in self.kinds().items()))])

    def tensor(self, name, kind):
        datatype = {"text": '"BYTES"', "integer": '"INT64"'}.get(kind, '"FP64"')
        width = 3 if kind == "block" else self.random.choice([1, 3]) if kind == "float" else 1
        data = self.array(map(self.cell, [kind] * self.rows * (1 if kind == "block" else width)))
        shape = str([width, self.rows] if self.is_faulty() else [self.rows, width])
        return self.object([("name", f'"{name}"'), ("datatype", datatype), ("data", data), ("shape", shape)])

    def content(self, form):
        content = bytearray(getattr(self, form)().encode())
        if self.random.random() < 0.1:
            place = self.random.randrange(len(content))
            content[place : place + self.random.randrange(2)] = self.random.choice([b"", *b'[ ] { } , : " \\'.split()])
        return bytes(content)


def read_rows(body):
    return read_table(body.get("rows") if isinstance(body, dict) else body)


def read_tensors(body):
    return rest._read("m", memoryview(b""), body)[2]


def outcome(read, *arguments):
    try:
        frame = read(*arguments)
    except Refusal as refusal:
        return refusal.reason, refusal.message
    assert frame.numbers.flags.f_contiguous
    texts = {name: (list(levels), codes.tolist()) for name, (levels, codes) in frame.texts.items()}
    return "read", frame.names, frame.widths, frame.numbers.shape, frame.numbers.tobytes(), texts


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(long_arrays, "_LONG_BYTES", 20)
    monkeypatch.setattr(long_arrays, "_RUN_BYTES", 90)


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize(
    ("form", "read"), [("as_rows", read_rows), ("as_columns", read_rows), ("as_tensors", read_tensors)]
)
def test_reading_in_runs_changes_no_bit_and_no_refusal(form, read):
    ends = Counter()
    for seed in range(600):
        content, bodies = Bodies(seed).content(form), []

        def spy(body, bodies=bodies):
            bodies.append(body)
            return read(body)

        expected = outcome(lambda content: read(text.load(content)), content)
        assert outcome(long_arrays.read_body, content, spy) == expected, content
        ends[expected[0]] += 1
        ends["in runs"] += expected[0] == "read" and bodies[-1] != text.load(content)
    assert ends["in runs"] > 0.8 * ends["read"] > 150
    assert min(ends["INVALID_JSON"], ends["INVALID_TABLE"] + ends["INVALID_TENSOR"]) > 10


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize(
    ("around", "element", "read"),
    [
        ('{"rows": [%s]}', '{"a": 2, "b": %s}', read_rows),
        ('{"rows": [%s]}', '{"a": [2, %s]}', read_rows),
        ('{"rows": {"a": [%s]}}', "%s", read_rows),
        ('{"inputs": [{"name": "a", "datatype": "FP64", "shape": [41], "data": [%s]}]}', "%s", read_tensors),
        ('{"inputs": [{"name": "a", "datatype": "FP32", "shape": [41, 2], "data": [%s]}]}', "[2, %s]", read_tensors),
    ],
    ids=["rows", "block", "column", "flat", "nested"],
)
def test_one_odd_value_is_noticed_in_any_run(around, element, read):
    settings = [("2.5", 0), ("2.5", 19), ("2.5", 40), ("null", 40), ('"east"', 40), ('["east"]', 40)]
    for odd, (usual, place) in itertools.product(ODD_NUMBERS + NOT_NUMBERS + NOT_JSON, settings):
        content = (around % ",".join(element % (odd if row == place else usual) for row in range(41))).encode()
        assert outcome(long_arrays.read_body, content, read) == outcome(lambda c: read(text.load(c)), content)


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize("limit", ["JSON_CELLS", "JSON_CONTAINERS"])
def test_limits_count_all_runs_together(monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 99)
    with pytest.raises(Refusal, match="over the limit of 99"):
        long_arrays.read_body(json.dumps({"rows": [{"a": 1.5}] * 100}).encode(), read_rows)


def test_an_array_within_text_stays_text():
    for before in ("", "\\", '"'):
        body = {"note": before + str([1.5] * 5000)}
        assert long_arrays.read_body(json.dumps(body).encode(), dict) == body


def test_numbers_are_rounded_as_python_rounds_them():
    generator = np.random.default_rng(0)
    doubles = np.ldexp(generator.uniform(-1, 1, 5000), generator.integers(-1074, 50, 5000)).tolist()
    # Just under, at and just over halfway between two doubles.
    halves = [f"{(2 * odd + 1) * 5**53 + off}e-53" for odd in range(2**52, 2**52 + 300) for off in (-1, 0, 1)]
    words = [*map(repr, doubles), *(f"{value:.25e}" for value in doubles), *halves]
    frame = long_arrays.read_body(b'{"rows": {"a": [%b]}}' % ",".join(words).encode(), read_rows)
    assert frame.numbers.tobytes() == np.array(list(map(float, words))).tobytes()


SCALARS = st.sampled_from([None, True, False, 0, 1, 1.0, "1", 2**53 - 1, -(2**53), 2.0**53, 10**400, [1]])


@given(st.lists(SCALARS | st.floats(allow_nan=False), max_size=3), st.sampled_from([0, 500]))
def test_only_exact_numbers_become_doubles(some, more):
    values = [*some, *[2.5] * more]
    if all(value is None or type(value) is float or (type(value) is int and abs(value) < 2**53) for value in values):
        assert exact_numbers(values).tobytes() == np.array(values, float).tobytes()
    else:
        assert exact_numbers(values) is None


@given(st.lists(st.dictionaries(st.sampled_from("abcd"), st.sampled_from([None, 2, 0.5, "x", True]), min_size=1)))
def test_rows_mean_what_their_columns_do(rows):
    columns = {name: [row.get(name) for row in rows] for one in rows for name in one}
    assert outcome(read_table, rows) == outcome(read_table, columns)


@given(
    st.lists(st.tuples(st.floats(), st.none() | st.text(max_size=3), st.floats(), st.floats()), min_size=1),
    st.sampled_from([1, 1, 1, 40]),
)
def test_any_table_survives_json(rows, times):
    x, label, *block = zip(*rows * times, strict=True)
    label = ["a, ]", *label[1:]]
    columns = {"x%b": np.array(x), 't"': encode_texts(label), "b": np.array(block).T}
    nulled = functools.partial(map, lambda value: None if math.isnan(value) else value)
    plain = [list(nulled(x)), label, [list(nulled(pair)) for pair in zip(*block, strict=True)]]
    as_rows = [dict(zip(columns, row, strict=True)) for row in zip(*plain, strict=True)]
    for as_columns, expected in [(False, as_rows), (True, dict(zip(columns, plain, strict=True)))]:
        written = text.dump(write_table(columns, as_columns))
        assert repr(json.loads(written)) == repr(expected)
        assert text.dump(write_table(dict(columns_of(read_table(text.load(written)))), as_columns)) == written
