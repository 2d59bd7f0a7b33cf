"""Plots, equations and the model card."""

import dataclasses
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from betahat.display import card, plots, svg, words
from betahat.display.chart import Axis
from betahat.display.equation import equation
from betahat_client import Block, Report
from support import TRIAL, run

# The tables that give plots, with each one's text columns and its numeric ones.
TABLES = {
    "agreement": ([], ["average", "bias", "lower", "upper"]),
    "bootstrap": (["term"], ["lower", "upper"]),
    "calibration": ([], ["predicted", "observed", "lower", "upper"]),
    "coefficients": (["class", "term"], ["estimate", "step", "statistic", "lower", "upper"]),
    "components": ([], ["component", "proportion"]),
    "confusion": (["observed", "predicted"], ["count"]),
    "decision": ([], ["threshold", "net_benefit", "treat_all"]),
    "loadings": (["term"], ["loading[1]", "loading[2]"]),
    "partial_effects": (["term"], ["x", "x2", "effect", "lower", "upper"]),
    "path": ([], ["value", "train_loss", "cv_loss", "cv_std_error"]),
    "residuals": ([], ["predicted", "residual", "lower", "upper"]),
    "roc": ([], ["sensitivity", "specificity"]),
    "subgroups": (["subgroup", "stat"], ["estimate", "lower", "upper"]),
    "validation": (["stat"], ["apparent", "validated"]),
}


def titles(report):
    return [chart.title for chart in plots.charts(report)]


def test_each_kind_of_model_gets_its_plots(client, trial, name):
    risk = client.fit(name, "glm", trial, "ill ~ age + dose", params={"family": "binomial"}, validate="cv")
    assert titles(risk) == ["Odds ratios", "Residuals", "ROC curve", "Calibration", "Decision curve"]
    assert titles(client.fit(name, "pca", trial, "~ age + dose + days")) == ["Scree plot", "Loadings"]
    assert titles(client.path("ridge", trial, "sbp ~ age + dose", folds=3)) == ["Cross-validation", "Coefficient path"]
    line = client.fit(name, "ols", trial, "sbp ~ age + dose")
    expected = ["Calibration", "Bland–Altman agreement", "RMSE by subgroup"]
    assert titles(client.evaluate(line.ref, trial, by="site"))[:3] == expected


def test_a_forest_puts_each_estimate_at_its_value(client, trial, name):
    version = client.fit(name, "glm", trial, "ill ~ age + site", params={"family": "binomial"})
    chart, ratios = plots.charts(version)[0], version.tables["coefficients"]["odds_ratio"][1:]
    (dots,) = (mark for mark in chart.marks if mark.shape == "dots")
    across, down = np.transpose([[float(one[:-1]) for one in dot] for dot in svg.dots(chart, dots)])
    places, labels = zip(*svg.ticks(chart.x), strict=True)
    scale = np.polyfit([float(one[:-1]) for one in places], np.log(np.array(labels, float)), 1)
    assert np.exp(np.polyval(scale, across)) == pytest.approx(ratios, rel=2e-3)
    names = dict(svg.ticks(chart.y, is_upright=True))
    assert [names[f"{one:.2f}%"] for one in down] == list(version.tables["coefficients"]["term"][1:])


def test_a_long_spectrum_is_drawn_along_its_axis_with_every_peak(client, name):
    x = np.random.default_rng(0).normal(size=(30, 5000))
    rows = {"nir": Block(x, np.linspace(900, 1700, 5000)), "y": x[:, 1234]}
    version = client.fit(name, "pls", rows, "y ~ nir", params={"components": 1})
    line, estimates = plots.charts(version)[0].marks[-1], version.tables["coefficients"]["estimate"][1:]
    assert len(line.x) <= 800
    assert (line.y.min(), line.y.max()) == (estimates.min(), estimates.max())
    assert line.x[line.y.argmax()] == pytest.approx(900 + 800 * estimates.argmax() / 4999)


@pytest.mark.parametrize(
    ("estimator", "formula", "params"),
    [
        ("ols", "sbp ~ age + dose", {}),
        ("ols", "sbp ~ stamp + dose", {}),
        ("svm", "sbp ~ age + dose", {"kernel": "linear"}),
        ("pls", "sbp ~ age + dose", {"components": 1}),
        ("ridge", "ill ~ age + dose", {"family": "binomial", "penalty": 0.1}),
        ("glm", "ill ~ age + dose", {"family": "binomial", "link": "probit"}),
        ("glm", "ill ~ age + dose", {"family": "binomial", "link": "cloglog"}),
        ("glm", "cost ~ age + dose", {"family": "gamma"}),
        ("glm", "visits ~ age + dose + offset(w)", {"family": "poisson"}),
    ],
)
def test_the_equation_as_printed_gives_the_prediction(client, trial, name, estimator, formula, params):
    version = client.fit(name, estimator, trial | {"stamp": 1e9 + trial["age"]}, formula, params=params)
    found, row = equation(version), {"age": 50.0, "stamp": 1e9 + 50, "dose": 4.0, "w": 2.0}
    values = row | {"": 1.0, "the formula's offset": row["w"]}
    (terms,) = found.sums.values()
    total = sum(float(f"{one.sign}{one.size or 1}".replace("−", "-")) * values[one.name] for one in terms)
    mean = found.mean.rpartition(" = ")[2].replace("−", "-") or "η"
    expected = client.predict(version.ref, {key: [value] for key, value in row.items()})["mean"][0]
    assert eval(mean, {"η": total, "exp": np.exp, "Φ": special.ndtr}) == pytest.approx(expected, rel=1e-4)


@pytest.fixture(scope="module")
def version(client, trial):
    return client.fit("displayed", "ols", trial, "sbp ~ age")


@st.composite
def strange_tables(draw):
    random = np.random.default_rng(draw(st.integers(0, 1 << 30)))
    numbers = draw(st.lists(st.floats() | st.sampled_from([0.0, 1.0, 2.0, 0.5]), min_size=1, max_size=5))
    texts = ["(Intercept)", "a", "auc", "s(a)", "te(a, b)", "x[1]", ""]
    tables = {}
    for name, (text_columns, number_columns) in TABLES.items():
        rows = random.choice([0, 1, 2, 3, 70])
        kinds = dict.fromkeys(text_columns, texts) | dict.fromkeys(number_columns, numbers)
        tables[name] = {}
        for column, kind in kinds.items():
            kind = kind if random.random() < 0.95 else texts if kind is numbers else numbers
            if random.random() < (0.4 if column in ("step", "class", "x2") else 0.95):
                values = np.array(kind, object if kind is texts else float)
                tables[name][column] = random.choice(values, rows if random.random() < 0.98 else (rows, 2))
    return tables


@settings(max_examples=30)
@given(strange_tables())
def test_any_plugins_tables_give_a_card(version, tables):
    with np.errstate(all="ignore"):
        page = card.render(card.Card(dataclasses.replace(version, tables=tables), []))
    assert re.findall(r' (?:d|c?[xy][12]?)="[^"]*(?:nan|inf)', page) == []


def test_a_table_that_only_shares_a_name_gets_no_plot():
    assert titles(Report({}, {"roc": {"sensitivity": np.array(["high"], object), "specificity": np.ones(1)}}, [])) == []


@given(st.floats(-1e15, 1e15), st.floats(1e-9, 1e9))
def test_an_axis_labels_each_tick_with_its_value(start, width):
    axis = Axis.over("", [start, start + width])
    assert len(axis.ticks) >= 2
    for at, label in axis.ticks:
        assert abs(float(label.replace("−", "-")) - at) <= (axis.high - axis.low) / 100


def test_rounding_misleads_nobody():
    assert [words.percent(one).split() for one in (0.99996, 0.00004)] == [[">", "99.9%"], ["<", "0.1%"]]
    assert words.span("estimate", 1000.0012, 1000.0034) == "1,000.0012 to 1,000.0034"
    assert words.alike([1.6e-15, -0.0013]) == ["0.00000", "−0.00130"]


def test_the_commands_write_a_card_and_plots(server, client, trial, name, tmp_path):
    rows = trial | {"<script>": trial["age"]}
    contract = {"<script>": {"unit": "<b>years", "maximum": 120}}
    options = {"params": {"family": "binomial"}, "contract": contract, "validate": "cv"}
    version = client.fit(name, "glm", rows, "ill ~ `<script>` + dose", **options)
    client.promote(version.ref, reason="Agreed by the <board>")
    result = run("report", name, "-o", tmp_path / "card.html", BETAHAT_ADDRESS=server.address)
    assert result.returncode == 0, result.stderr
    page = (tmp_path / "card.html").read_text()
    said = (version.digest, version.data_digest, "&lt;b&gt;years", "up to 120", "the &lt;board&gt;", "ROC", "numpy")
    assert [one for one in said if one not in page] == []
    assert "<script" not in page
    assert [link for link in re.findall(r'(?:href|src)="([^"]*)', page) if not link.startswith("data:")] == []

    line = client.fit(name, "ols", trial, "sbp ~ age")
    for command, title in ((["show", version.ref], "Decision curve"), (["evaluate", line.ref, TRIAL], "Bland")):
        result = run(*command, "--plot", tmp_path / "plot.svg", BETAHAT_ADDRESS=server.address)
        assert title in (tmp_path / "plot.svg").read_text(), result.stderr
