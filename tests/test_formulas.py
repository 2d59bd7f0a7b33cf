import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from betahat_client import BetahatError
from support import LINE, refused


def terms(client, data, formula, **options):
    return list(client.fit("f", "ols", data, formula, **options).tables["coefficients"]["term"])


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("age:site + age", "(Intercept) age age:site[north] age:site[west]"),
        ("site + sex - 1", "site[east] site[north] site[west] sex[m]"),
        ("0 + age", "age"),
        ("-1 + age", "age"),
        ("age:sex", "(Intercept) age:sex[f] age:sex[m]"),
        ("factor(grade)", "(Intercept) factor(grade)[5] factor(grade)[10]"),
        ("age..days - dose", "(Intercept) age days"),
        ("log( `dose` ) + age + age", "(Intercept) log(dose) age"),
        ("poly(age,2)", "(Intercept) poly(age,2)[1] poly(age,2)[2]"),
    ],
)
def test_terms(client, trial, right, expected):
    assert [term.replace(" ", "") for term in terms(client, trial, f"sbp ~ {right}")] == expected.split()


def test_dot_leaves_out_the_response_weights_and_offset(client, trial):
    data = {name: trial[name] for name in ("age", "w", "cost", "days", "sex", "dose")}
    found = terms(client, data, "log(cost) ~ . - dose + offset(log(days))", weights="w")
    assert found == ["(Intercept)", "age", "sex[m]"]


def test_awkward_names_and_levels(client):
    data = {"größe (cm)": [1, 2, 3, 4, 5, 7], "a`b": ["NA", "b", "B+", "NA", "b", "B+"], "Solar.R": [1, 4, 2, 8, 5, 7]}
    assert terms(client, data, "Solar.R ~ `größe (cm)` + `a``b`") == ["(Intercept)", "größe (cm)", "a`b[NA]", "a`b[b]"]


def test_explicit_knots_and_raw_powers(client, trial):
    def fitted(formula):
        return client.predict(client.fit("f", "ols", trial, formula).ref, trial)["mean"]

    assert_allclose(fitted(f"sbp ~ ns(age, knots=[{np.median(trial['age'])}])"), fitted("sbp ~ ns(age, df=2)"), 1e-12)
    raw = client.fit("f", "ols", trial, "sbp ~ poly(dose, 2, raw=true)").tables["coefficients"]["estimate"]
    assert_allclose(raw, np.polyfit(trial["dose"], trial["sbp"], 2)[::-1], 1e-9)


def test_a_spline_is_frozen_and_straight_beyond_the_data(client, trial):
    version = client.fit("f", "ols", trial, "sbp ~ ns(dose, 4)")
    beyond = client.predict(version.ref, {"dose": [10, 20, 30, -5, -10, -15]})["mean"].reshape(2, 3)
    assert_allclose(np.diff(beyond, 2), 0, atol=1e-10)
    assert_allclose(client.predict(version.ref, {"dose": [20]})["mean"], beyond[0, 1], 1e-14)


def test_rows_of_weight_zero_or_with_gaps_count_toward_nothing(client):
    data = {
        "x": [1, 2, 3, 4, 5, np.inf, 99, None],
        "g": ["a", "b", "a", "b", "a", "ghost", None, "other"],
        "unused": [None] * 8,
        "w": [1, 1, 1, 1, 1, 0, 1, 1],
        "y": [*LINE["y"], 0, 0, 0],
    }
    version = client.fit("f", "ols", data, "y ~ x + g", weights="w")
    assert (version.stats["n"], version.stats["n_dropped"]) == (5, 2)
    assert [(one.name, one.levels, one.maximum) for one in version.inputs] == [("x", [], 5), ("g", ["a", "b"], None)]


@pytest.mark.parametrize(
    ("formula", "reason", "words"),
    [
        ("sbp ~ Age", "UNKNOWN_COLUMN", ["`Age`", "did you mean `age`"]),
        ("sbp ~ . - agge", "UNKNOWN_COLUMN", ["`agge`"]),
        ("sbp ~ lg(age)", "UNKNOWN_FUNCTION", ["`lg`", "`log`"]),
        ("sbp ~ __import__('os')", "UNKNOWN_FUNCTION", ["__import__"]),
        ("sbp ~ age +", "INVALID_FORMULA", ["character 12", "ends"]),
        ("sbp ~ body mass", "INVALID_FORMULA", ["`mass`", "backticks"]),
        ("sbp age", "INVALID_FORMULA", ["`~`"]),
        ("~ age", "INVALID_FORMULA", ["needs a response"]),
        ("sbp ~ age^2", "INVALID_FORMULA", ["poly"]),
        ("sbp ~ log(age + 1)", "INVALID_FORMULA", ["arithmetic"]),
        ("sbp ~ age * 1", "INVALID_FORMULA", ["arithmetic"]),
        ("sbp ~ sbp + age", "INVALID_FORMULA", ["both sides"]),
        (". ~ age", "INVALID_FORMULA", ["response"]),
        ("sbp ~ offset(.)", "INVALID_FORMULA", ["offset"]),
        ("sbp ~ 0", "INVALID_FORMULA", ["nothing to fit"]),
        ("sbp ~ days..age", "INVALID_FORMULA", ["swap"]),
        ("sbp ~ age:offset(dose)", "INVALID_FORMULA", ["term of its own"]),
        ("sbp ~ log(age, 10)", "INVALID_FORMULA", ["too many arguments"]),
        ("sbp ~ ns(age)", "INVALID_PARAMETER", ["df or knots"]),
        ("sbp ~ ns(age, knots=[500])", "INVALID_KNOTS", ["ns(age"]),
        ("sbp ~ poly(grade, 3)", "TOO_FEW_VALUES", ["poly(grade, 3)"]),
        ("sbp ~ log(site)", "NOT_A_NUMBER", ["`site`", "row 1"]),
        ("sbp ~ offset(poly(age, 2))", "WRONG_WIDTH", ["2 columns"]),
        ("sbp ~ s(age)", "UNSUPPORTED", ["ns("]),
        ("sbp ~ (1 | site)", "UNSUPPORTED", ["random effects"]),
        pytest.param("sbp ~ " + "(" * 5000 + "age" + ")" * 5000, "LIMIT_EXCEEDED", ["nesting"], id="deep"),
        pytest.param("sbp ~ age" + " + age" * 200_000, "LIMIT_EXCEEDED", ["characters"], id="long"),
        pytest.param(
            "sbp ~ " + "*".join(f"poly(age, {k})" for k in range(1, 30)), "LIMIT_EXCEEDED", ["terms"], id="2^29"
        ),
        pytest.param(
            "sbp ~ " + ":".join(f"poly(age, {k})" for k in range(9, 19)), "LIMIT_EXCEEDED", ["columns"], id="wide"
        ),
    ],
)
def test_bad_formulas(client, trial, formula, reason, words):
    with refused(reason, *words):
        client.fit("f", "ols", trial, formula)


@pytest.mark.parametrize(
    ("values", "reason", "words"),
    [
        ([7, 8, "<5", 9, 7, 8, 9, 7, 8, 9], "NUMBERS_AS_TEXT", ["row 3", "`<5`"]),
        (["12 mg", "5 mg"] * 5, "NUMBERS_AS_TEXT", ["12 mg"]),
        (["1,5", "2,5"] * 5, "NUMBERS_AS_TEXT", ["1,5"]),
        (["2024-01-31", "2024-02-01"] * 5, "DATES_AS_TEXT", ["2024-01-31"]),
        ([f"patient {letter}" for letter in "abcdefghij"], "NEARLY_UNIQUE", ["- x"]),
        (["yes", "Yes", "no", "no", "yes"] * 2, "INCONSISTENT_SPELLING", ["`Yes`", "`yes`"]),
        (["a", "a ", "b", "b", "b"] * 2, "INCONSISTENT_SPELLING", ["`a `"]),
    ],
)
def test_text_that_is_no_category_needs_factor(client, values, reason, words):
    data = {"x": values, "y": np.arange(10.0) ** 2}
    with refused(reason, "`x`", "factor(x)", *words):
        client.fit("f", "ols", data, "y ~ x")
    assert len(terms(client, data, "y ~ factor(x)")) == len(set(values))


@pytest.mark.parametrize(
    "levels", [["AA", "Aa", "aa"], ["1st", "2nd", "3rd"], ["<25", "25-29", "30-35", ">35"], ["0", "mild"]]
)
def test_text_that_only_looks_suspect_is_a_category(client, levels):
    assert len(terms(client, {"x": levels * 2, "y": np.arange(2.0 * len(levels))}, "y ~ x")) == len(levels)


@pytest.mark.parametrize(
    ("change", "formula", "reason", "words"),
    [
        ({"x": [None, 2, 3, np.inf, 5]}, "y ~ x", "INFINITE_VALUE", ["row 4", "`x`"]),
        ({"y": [1, 2, 3, 4, 1e200]}, "y ~ x", "LIMIT_EXCEEDED", ["row 5", "`y`"]),
        ({"x": [None, 2, 0, 4, 5]}, "y ~ log(x)", "UNDEFINED_TERM", ["row 3", "log(x)"]),
        ({"x": np.arange(5) * 1e-170}, "y ~ x", "LIMIT_EXCEEDED", ["`x`", "rescale"]),
        ({"z": [None] * 5}, "y ~ .", "NO_ROWS", ["`z`"]),
        ({"z": ["a"] * 5}, "y ~ .", "ONE_LEVEL", ["- z"]),
        ({"w": [1, -1, 1, 1, 1]}, "y ~ x", "INVALID_WEIGHT", ["row 2", "`w`"]),
        ({"w": [0] * 5}, "y ~ x", "NO_ROWS", ["`w`"]),
        ({"w": list("abcde")}, "y ~ x", "NOT_A_NUMBER", ["`w`"]),
    ],
)
def test_bad_training_rows(client, name, change, formula, reason, words):
    with refused(reason, *words):
        client.fit(name, "ols", LINE | change, formula, weights="w" if "w" in change else None)
    with refused("UNKNOWN_MODEL", code="NOT_FOUND"):
        client.model(name)


def test_twenty_thousand_columns_by_dot_run_name_or_block(client):
    x = np.random.default_rng(0).normal(size=(30, 20_000))
    genes = {f"g{place}": column for place, column in enumerate(x.T)}
    for data, right in ((genes, "."), (genes, "g0..g19999"), (genes, " + ".join(genes)), ({"panel": x}, "panel")):
        version = client.fit("f", "mirror", data, f"~ {right}")
        assert len(version.notes) == sum(one.width for one in version.inputs) == 20_000
        assert_allclose(client.predict(version.ref, dict(reversed(data.items())))["sum"], x.sum(axis=1), atol=1e-10)


def test_smooths_and_groupings_reach_the_estimator_raw(server, trial):
    data = trial | {"patient": [f"MRN-{row % 9}77" for row in range(90)]}
    formula = "~ sex + s(log(dose), k=5, by=site) + te(age, days) + (1 + age | patient/sex)"
    version = server.client.fit("f", "mirror", data, formula)
    assert version.notes == [
        "sex[f]",
        "sex[m]",
        "s(log(dose)) k=5 by=site ('east', 'north', 'west')",
        "te(age, days) k=None by=None ()",
        "patient ('(Intercept)', 'age') 9",
        "patient:sex ('(Intercept)', 'age') 18",
    ]
    rows = {name: values[:2] for name, values in data.items()} | {"patient": ["MRN-077", "new"]}
    prediction = server.client.predict(version.ref, rows)
    assert_allclose(prediction["s(log(dose))[1]"], np.log(rows["dose"]))
    assert [list(prediction[group] >= 0) for group in ("patient", "patient:sex")] == [[True, False]] * 2
    assert b"MRN-" not in server.stored_bytes()


PIECES = "age site dose . .. + - * : / ^ ( ) | , = 0 1 2 [ ] ` ' log( ns( poly( factor( offset( s( k ~".split()  # noqa: SIM905
OPERANDS = st.recursive(
    st.sampled_from(["age", "site", "sex", "dose", "0", "1", "2", "age..days"]),
    lambda inner: (
        st.tuples(inner, st.sampled_from("+-*:/^|,"), inner).map("".join)
        | st.tuples(st.sampled_from(["", "log", "ns", "poly", "factor", "offset", "s"]), inner).map(
            "{0[0]}({0[1]})".format
        )
    ),
    max_leaves=6,
)


@given(st.lists(st.sampled_from(PIECES), max_size=8).map(" ".join) | OPERANDS)
def test_any_formula_fits_or_is_refused_plainly(client, trial, right):
    try:
        outcome = client.fit("f", "ols", trial, f"sbp ~ {right}").stats["n"]
    except BetahatError as error:
        outcome = error.code
    assert outcome in (90, "INVALID_ARGUMENT")


@pytest.mark.parametrize(
    ("levels", "reason", "word"),
    [
        (["08:30", "13:45", "9:05 pm"], "DATES_AS_TEXT", "times"),
        (["12.09.2024", "13.09.2024", "01.10.2024"], "DATES_AS_TEXT", "dates"),
        (["east", "\uff45\uff41\uff53\uff54", "west"], "INCONSISTENT_SPELLING", "encoded"),
        (["'1", "'2", "'3"], "NUMBERS_AS_TEXT", "'1"),
        (['="1"', '="2"', '="3"'], "NUMBERS_AS_TEXT", '="1"'),
        (["120/80", "130/85", "95/60"], "NUMBERS_AS_TEXT", "120/80"),
        (["east", "east.", "west"], "INCONSISTENT_SPELLING", "`east.`"),
        (["high", "#DIV/0!", "low"], "NUMBERS_AS_TEXT", "row 2"),
        (["caf\u00e9", "cafe\u0301", "tea"], "INCONSISTENT_SPELLING", "caf"),
        (["arm a", "arm\u00a0 a", "arm b"], "INCONSISTENT_SPELLING", "arm"),
    ],
)
def test_what_spreadsheets_leave_behind_is_no_factor(client, levels, reason, word):
    data = {"f": levels * 3, "y": np.arange(9.0) ** 2}
    with refused(reason, "`f`", word):
        client.fit("f", "ols", data, "y ~ f")
    assert len(terms(client, data, "y ~ factor(f)")) == 3


def test_timestamps_beside_a_factor(client):
    random = np.random.default_rng(0)
    near = {"x": random.integers(100, size=60) * 1.0, "f": ["a", "b", "c"] * 20}
    near["y"] = 0.1 * near["x"] + np.arange(60) % 3 + random.normal(size=60)
    far = near | {"x": near["x"] + 1e12}

    def means(data, formula):
        return client.predict(client.fit("f", "ols", data, formula).ref, data)["mean"]

    assert_allclose(means(far, "y ~ x + f - 1"), means(near, "y ~ x + f"), atol=1e-3)
    assert_allclose(means(far, "y ~ poly(x, 1) * f"), means(near, "y ~ x * f"), atol=1e-6)
    with refused("FAR_FROM_ZERO", "`x:f`", "poly(x, 1)"):
        client.fit("f", "ols", far, "y ~ x * f")


def test_plain_powers_that_rounding_would_lose_are_refused(client, name):
    rows = {"x": 1e9 + np.arange(20.0), "y": (np.arange(20.0) - 7) ** 2}
    with refused("FAR_FROM_ZERO", "poly(x", "`raw`"):
        client.fit(name, "ols", rows, "y ~ poly(x, 2, raw=true)")
    assert client.fit(name, "ols", rows, "y ~ poly(x, 2)").stats["rss"] < 1e-15


def test_ranges_and_gaps_are_found_in_every_chunk(client):
    x = np.linspace(-1, 2, 70_000)
    rows = {"x": x, "y": x**2, "gappy": np.where(x == 2, np.nan, np.sin(x))}
    whole, short = (client.fit("chunks", "ols", rows, formula) for formula in ("y ~ x", "y ~ ."))
    assert (whole.stats["n_dropped"], whole.inputs[0].minimum, whole.inputs[0].maximum) == (0, -1, 2)
    assert (short.stats["n_dropped"], short.inputs[0].minimum, short.inputs[0].maximum) == (1, -1, x[-2])
