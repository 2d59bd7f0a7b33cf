import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support import LINE, refused


@pytest.fixture(scope="module")
def risk(client, trial):
    return client.fit("risk", "glm", trial, "ill ~ age + log(dose) + site", params={"family": "binomial"}, promote=True)


ROWS = {"age": [50, 60], "dose": [2, 3], "site": ["east", "west"]}


def test_a_prediction_names_its_version_and_binds_columns_by_name(client, risk):
    prediction = client.predict("risk", ROWS, interval="confidence")
    assert (prediction.ref, prediction.digest, prediction.event) == (risk.ref, risk.digest, "yes")
    assert " ".join(prediction) == "label probability[no] probability[yes] mean std_error lower upper status reason"
    shuffled = client.predict("risk@live", {"note": ["a", None], **dict(reversed(ROWS.items())), "bed": [np.inf, 1]})
    assert_array_equal(shuffled["mean"], prediction["mean"])


@pytest.mark.parametrize(
    ("change", "reason", "words"),
    [
        ({"age": [50, None]}, "MISSING_VALUE", "`age` is missing"),
        ({"site": ["east", None]}, "MISSING_VALUE", "`site` is missing"),
        ({"site": ["east", "West"]}, "UNSEEN_LEVEL", "`site` is `West`"),
        ({"age": [50, -np.inf]}, "INFINITE_VALUE", "`age` is infinite"),
        ({"age": ["50", "<18"]}, "NOT_A_NUMBER", "`age` is `<18`"),
        ({"dose": [2, 0]}, "UNDEFINED_TERM", "`log(dose)`"),
    ],
)
def test_a_bad_row_fails_the_call_or_is_skipped_in_place(client, risk, change, reason, words):
    with refused(reason, f"row 2: {words}"):
        client.predict("risk", ROWS | change)
    prediction = client.predict("risk", ROWS | change, on_invalid="skip", interval="confidence")
    assert list(prediction["status"]) == ["ok", "refused"]
    assert words in prediction["reason"][1]
    assert prediction["label"][1] is None
    assert all(np.isnan(values[1]) for values in prediction.values() if values.dtype == float)
    assert prediction["mean"][0] == client.predict("risk", ROWS)["mean"][0]


def test_absent_and_mistyped_columns(client, risk):
    without = {"Age": [50], "dose": [2], "site": ["east"]}
    with refused("UNKNOWN_COLUMN", "`age`", "did you mean `Age`"):
        client.predict("risk", without)
    assert list(client.predict("risk", without, on_invalid="skip")["status"]) == ["refused"]
    with refused("NOT_A_NUMBER", "`true`"):
        client.predict("risk", ROWS | {"age": [True, False]})
    with refused("UNSEEN_LEVEL", "`site` is `1`"):
        client.predict("risk", ROWS | {"site": [1, 2]})
    with refused("WRONG_WIDTH", "`age` has 2 values"):
        client.predict("risk", ROWS | {"age": np.ones((2, 2))})


def test_bad_options(client, risk):
    with refused("INVALID_OPTION", "level", "95"):
        client.predict("risk", ROWS, interval="confidence", level=95)
    with refused("INVALID_OPTION", "interval"):
        client.predict("risk", ROWS, interval="credible")
    with refused("INVALID_OPTION", "`maybe`"):
        client.predict("risk", ROWS, costs={"maybe": {"no": 1}})
    with refused("DIGEST_MISMATCH", risk.digest, code="FAILED_PRECONDITION"):
        client.predict("risk", ROWS, digest="0" * 64)
    assert client.predict("risk", ROWS, digest=risk.digest).ref == risk.ref


def test_costs_move_the_threshold_and_a_tie_goes_to_the_first_class(client, risk, trial):
    plain, wary = client.predict("risk", trial), client.predict("risk", trial, costs={"yes": {"no": 4}})
    assert_array_equal(plain["label"] == "yes", plain["mean"] > 0.5)
    assert_array_equal(wary["label"] == "yes", plain["mean"] > 0.2)
    for event in "ab":
        even = client.fit("even", "glm", {"y": ["a", "b"]}, "y ~ 1", params={"family": "binomial", "event": event})
        assert client.predict(even.ref, {"any": [1]})["label"][0] == "a"


def test_the_training_range_is_inclusive_and_an_offset_has_none(client):
    version = client.fit("range", "ols", LINE | {"t": [1, 1, 2, 2, 1]}, "y ~ x + offset(t)")
    xs = [1, 5, np.nextafter(5, 6), 0.5]
    expected = ["ok", "ok", "extrapolated", "extrapolated"]
    assert list(client.predict(version.ref, {"x": xs, "t": [100] * 4})["status"]) == expected
    assert [client.predict(version.ref, {"x": x, "t": 100})["status"][0] for x in xs] == expected


@pytest.mark.parametrize(("rows", "columns"), [(100, 15), (2000, 20), (60, 400)])
def test_beyond_ten_columns_few_ordinary_rows_are_marked_but_a_wrong_unit_is(client, rows, columns):
    random, shares = np.random.default_rng(rows), []

    def patients(count):
        return np.exp(0.1 * random.normal(size=(count, columns)) + 0.1 * random.normal(size=(count, 1))) * 100

    for _ in range(8):
        version = client.fit("many", "mirror", {"x": patients(rows)}, "~ x")
        new = patients(1000)
        status = client.predict(version.ref, {"x": new})["status"]
        shares.append(np.mean(status == "extrapolated"))
        for factor in (18, 1 / 18):
            wrong = new[:columns] * np.where(np.eye(columns), factor, 1)
            assert set(client.predict(version.ref, {"x": wrong})["status"]) == {"extrapolated"}
    assert 0.003 < np.mean(shares) < 0.025
    for row in [*np.flatnonzero(status != "ok")[:10], *range(10)]:
        assert client.predict(version.ref, {"x": new[row : row + 1]})["status"][0] == status[row]


def test_a_row_within_every_range_but_against_the_correlations_is_marked(client):
    random = np.random.default_rng(0)
    version = client.fit(
        "many", "mirror", {"x": random.normal(size=(500, 1)) + 0.1 * random.normal(size=(500, 12))}, "~ x"
    )
    for rows in ([[1.0] * 12, [1.0, -1.0] * 6], [[1.0, -1.0] * 6]):
        assert "taken together" in client.predict(version.ref, {"x": np.array(rows)})["reason"][-1]


def test_a_large_table_is_chunked_unseen_and_errors_count_its_rows(client, risk):
    rows = {
        name: np.resize(np.array(values, object if name == "site" else float), 200_001) for name, values in ROWS.items()
    }
    assert_allclose(
        client.predict("risk", rows)["mean"], np.resize(client.predict("risk", ROWS)["mean"], 200_001), 1e-14
    )
    rows["site"][150_000] = "harbour"
    with refused("UNSEEN_LEVEL", "row 150001:"):
        client.predict("risk", rows)
    assert list(np.flatnonzero(client.predict("risk", rows, on_invalid="skip")["status"] == "refused")) == [150_000]


def test_a_wide_design_is_predicted_in_blocks(client):
    levels = [f"ward {number}" for number in range(300)]
    version = client.fit("wards", "ols", {"g": levels * 2, "y": np.tile(np.arange(300.0), 2)}, "y ~ g")
    sent = [*levels * 40, "roof"]
    prediction = client.predict(version.ref, {"g": sent}, on_invalid="skip")
    assert_allclose(prediction["mean"], [*np.tile(np.arange(300.0), 40), np.nan], atol=1e-9)
    assert "`roof`" in prediction["reason"][-1]
    with refused("UNSEEN_LEVEL", "row 12001:"):
        client.predict(version.ref, {"g": sent})


def test_no_rows_get_no_answers(client, risk):
    assert len(client.predict("risk", {name: [] for name in ROWS})["mean"]) == 0


def test_a_stream_follows_promotions(client, name):
    client.fit(name, "ols", LINE, "y ~ x", promote=True)
    stream = client.predict_stream(name, [{"x": [1]}, {"x": [1, 2]}, {"x": [None]}])
    assert next(stream).ref == f"{name}@1"
    client.fit(name, "ols", LINE, "y ~ log(x)", promote=True)
    assert next(stream).ref == f"{name}@2"
    with refused("MISSING_VALUE", "row 1"):
        next(stream)


def test_a_plugins_nan_is_never_served_as_ok(client):
    version = client.fit("nan", "puppet", LINE, "y ~ x", params={"fault": "nan"})
    assert list(client.predict(version.ref, {"x": [1, 3]}, on_invalid="skip")["status"]) == ["ok", "refused"]
    with refused("NO_PREDICTION", "row 1"):
        client.predict(version.ref, {"x": [3]})


def test_rows_that_alternate_are_all_ordinary(client):
    def visits(seed):
        return np.random.default_rng(seed).normal(size=(6000, 12)) + np.outer(np.arange(6000) % 2, [5] * 3 + [0] * 9)

    version = client.fit("many", "mirror", {"x": visits(0)}, "~ x")
    assert np.mean(client.predict(version.ref, {"x": visits(1)})["status"] == "extrapolated") < 0.02


def test_levels_that_a_file_reads_as_numbers_or_booleans_are_found(client):
    levels = ["01", "02", "2", "TRUE", "unknown"]
    version = client.fit("codes", "ols", {"x": levels, "y": [1, 2, 3, 4, 5]}, "y ~ factor(x)")
    assert_allclose(client.predict(version.ref, {"x": [1, 2]}, on_invalid="skip")["mean"], [1, np.nan])
    assert_allclose(client.predict(version.ref, {"x": [True]})["mean"], 4)


def test_a_model_of_one_number_reports_its_curve(client, trial, name):
    version = client.fit(name, "kernel_smoother", trial, "sbp ~ age")
    curve = version.tables["curve"]
    answers = client.predict(version.ref, {"age": curve["x"]}, interval="confidence")
    assert_allclose([curve["mean"], curve["upper"]], [answers["mean"], answers["upper"]], 1e-9)
