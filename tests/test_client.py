import datetime
import decimal
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from betahat_client import Client, Tls
from support import LINE, TRIAL, refused

FORMULA = "sbp ~ age + site"


def test_every_kind_of_table_gives_the_same_version(client, trial):
    lists = {name: values.tolist() for name, values in trial.items()}
    tables = [
        trial,
        lists,
        pd.DataFrame(lists),
        pd.DataFrame(lists).convert_dtypes(),
        pl.DataFrame(lists),
        TRIAL,
        str(TRIAL),
    ]
    assert len({client.fit("kinds", "ols", table, FORMULA).digest for table in tables}) == 1


@pytest.mark.parametrize(
    "column",
    [
        [1, None, 3],
        (1.0, np.nan, np.float32(3)),
        [True, None, 3],
        [decimal.Decimal(1), pd.NA, 3],
        np.ma.masked_array([1, 99, 3], [False, True, False]),
        np.array([1, None, 3], object),
        np.array([[1], [np.nan], [3]], ">f4"),
        pd.Series([1, None, 3], dtype="Int64", index=[9, 8, 7]),
        pl.Series([1, None, 3]),
    ],
    ids=lambda column: type(column).__name__,
)
def test_every_spelling_of_a_missing_number(client, column):
    version = client.fit("kinds", "ols", {"x": [0, 4], "y": [0, 4]}, "y ~ x")
    assert_allclose(client.predict(version.ref, {"x": column}, on_invalid="skip")["mean"], [1, np.nan, 3])


@pytest.mark.parametrize(
    "column",
    [
        [True, None, False],
        pd.Series([True, None, False], dtype="boolean"),
        pl.Series([True, None, False]),
        ["true", np.nan, "false"],
    ],
    ids=lambda column: type(column).__name__,
)
def test_every_spelling_of_a_missing_boolean(client, column):
    version = client.fit("kinds", "ols", {"x": np.array([False, True]), "y": [5, 7]}, "y ~ x")
    assert_allclose(client.predict(version.ref, {"x": column}, on_invalid="skip")["mean"], [7, np.nan, 5])


def test_blocks(client):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(9, 3)), random.normal(size=9)
    version = client.fit("kinds", "ols", {"x": x, "y": y}, "y ~ x")
    assert list(version.tables["coefficients"]["term"][1:]) == ["x[1]", "x[2]", "x[3]"]
    expected = client.predict(version.ref, {"x": x})["mean"]
    for block in (x.tolist(), list(x), np.asfortranarray(x), pl.Series(x), pl.Series(x.tolist())):
        assert_array_equal(client.predict(version.ref, {"x": block})["mean"], expected)


def test_what_is_no_measurement_does_not_pass_for_one(client):
    days = [datetime.date(2024, 1, day) for day in (1, 1, 2, 2, 3)]
    for column, reason in (
        (pd.Series([1, 1, 2, 2, 3], dtype="category"), "NUMBERS_AS_TEXT"),
        (2**60 + np.arange(5), "NUMBERS_AS_TEXT"),
        (days, "DATES_AS_TEXT"),
        (np.array(days, "datetime64[ns]"), "DATES_AS_TEXT"),
    ):
        with refused(reason, "`z`"):
            client.fit("kinds", "ols", LINE | {"z": column}, "y ~ z")
        assert client.fit("kinds", "ols", LINE | {"z": column}, "y ~ x").stats["n"] == 5


@pytest.mark.parametrize(
    ("data", "reason", "words"),
    [
        ({"x": [1, 2], "y": [1]}, "INVALID_TABLE", "`y` has 1 rows"),
        ({"x": [[1, 2], [3]], "y": [1, 2]}, "INVALID_TABLE", "`x`"),
        ({"x": np.zeros((2, 2, 2)), "y": [1, 2]}, "INVALID_TABLE", "shape"),
        ({"x": {0: 1, 1: 2}, "y": [1, 2]}, "INVALID_TABLE", "`x` is a dict"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "DUPLICATE_COLUMN", "`x`"),
        (np.zeros((2, 2)), "INVALID_TABLE", "ndarray"),
        ({"x": ["\ud800", "a"], "y": [1, 2]}, "INVALID_TABLE", "Unicode"),
        ({"x": pd.Series([1, 2], [0, 1]), "y": pd.Series([1, 2], [1, 0])}, "INVALID_TABLE", "indexes"),
        (pl.LazyFrame(LINE), "INVALID_TABLE", "LazyFrame"),
        ({}, "INVALID_TABLE", "no columns"),
        ({"x": [], "y": []}, "NO_ROWS", "no rows"),
        ("no-such-file.csv", "INVALID_FILE", "no-such-file.csv"),
    ],
)
def test_bad_tables(client, data, reason, words):
    with refused(reason, words):
        client.fit("kinds", "ols", data, "y ~ x")


def test_a_table_beyond_one_message_is_chunked_unseen(client):
    random = np.random.default_rng(0)
    x, group = random.normal(size=(300_000, 8)), np.sort(random.integers(3, size=300_000))
    data = {"x": x, "g": np.array(["c", "b", "a"], object)[group], "y": x.sum(axis=1) + group}
    assert_allclose(client.fit("kinds", "ols", data, "y ~ .").tables["coefficients"]["estimate"], [2, *[1] * 8, -1, -2])


def test_an_absent_server_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with Client(address, retries=1) as client, refused("UNAVAILABLE", address, code="UNAVAILABLE"):
            client.models()


def test_the_client_imports_nothing_heavy():
    program = "import sys, betahat_client; print({'polars', 'pandas', 'scipy', 'betahat'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("timeout", [None, float("inf")])
def test_a_call_may_have_no_deadline(client, timeout):
    assert (
        client.fit("kinds", "ols", LINE | {"tags": [["a"], []] * 2 + [None]}, "y ~ x", timeout=timeout).stats["n"] == 5
    )


def test_every_spelling_of_nan_gives_one_digest(client, name):
    of_r = np.array([0x7FF00000000007A2], np.uint64).view(float)[0]
    assert len({client.upload(name, {"x": np.array([1.0, gap])}).digest for gap in (np.nan, -np.nan, of_r)}) == 1


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("formula", lambda client: client.fit("m", "ols", LINE, ["y", "x"])),
        ("params", lambda client: client.fit("m", "ols", LINE, "y ~ x", params="hc3")),
        ("promote", lambda client: client.fit("m", "ols", LINE, "y ~ x", promote="yes")),
        ("loss", lambda client: client.path("ols", LINE, "y ~ x", loss=abs)),
        ("by", lambda client: client.evaluate("m", LINE, by=["x"])),
        ("level", lambda client: client.predict("m", LINE, interval="confidence", level="95%")),
        ("interval", lambda client: client.predict("m", LINE, interval=["confidence"])),
        ("ref", lambda client: next(client.predict_stream(3, [LINE]))),
        ("timeout", lambda client: client.models(timeout="5")),
        ("tls", lambda client: Client(tls=True)),
        ("key", lambda client: Client(tls=Tls(certificate=b"PEM", key=b"PEM"))),
        ("dataset", lambda client: client.set_gate("m", LINE, ["rmse < 1"])),
        ("tables", lambda client: next(client.predict_stream("m", None))),
        ("grid", lambda client: client.path("svm", LINE, "y ~ x", grid=[[1], [1, 2]])),
        ("reason", lambda client: client.promote("m@1", reason="\ud800")),
        ("address", lambda client: Client(50051)),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(client, name, call):
    with refused("INVALID_OPTION", f"`{name}` must "):
        call(client)
