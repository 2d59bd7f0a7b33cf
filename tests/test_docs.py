"""The docs against the product. tests_interop runs the examples that need curl, grpcurl or Triton's client."""

import dataclasses
import re
import shlex

import polars as pl
import pytest
from typer.testing import CliRunner

from betahat import limits
from betahat.cli.app import app
from betahat.plugin.catalogue import load_catalogue
from betahat.service.settings import Settings
from betahat_client import BetahatError, Block
from manual import PAGES, snippets, tables
from support import ROOT, Server

# The demo's test runs the README's Python. The others' is for Triton's client, or quoted from a plugin.
RUN_ELSEWHERE = ("README.md", "inference.md", "plugins.md")
# These need certificates, another machine or an installation, so only their commands and flags are checked.
NEEDS_MORE = re.compile(r"\bbetahat (serve|move-store)\b|^(?!betahat )")
# After docker or kubectl, the word may also be an image's name, or a chart's.
COMMAND = re.compile(r"(?!helm )(?:.*[ /])?betahat ([a-z].*?)\)?$")
TAKES = {"weights": "weights", "offset": "`offset()`", "smooths": "smooths", "groupings": "groupings"}


def page(name):
    return (ROOT / name).read_text()


def having(language, but=()):
    files = [one for one in PAGES if snippets(one, language) and one.name not in but]
    return pytest.mark.parametrize("file", files, ids=lambda one: one.name)


@having("python", but=RUN_ELSEWHERE)
def test_the_python_examples_run(file, server):
    for snippet in snippets(file, "python", server):
        new = tables(seed=1)["patients"] | tables(seed=1)["train"]
        exec(snippet, tables() | {"new": new, "client": server.client, "Block": Block})


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """A server with the four versions of `risk` that the pages speak of, and a folder with their files."""
    folder = tmp_path_factory.mktemp("clinic")
    files = {"patients": tables()["patients"], "visits": tables()["visits"]}
    for name, table in (files | dict.fromkeys(["new", "held-out"], tables(seed=1)["patients"])).items():
        pl.DataFrame(table).write_csv(folder / f"{name}.csv")
    server = Server(folder, "--fit-workers", "1")
    options = {"params": {"family": "binomial"}, "contract": {"glucose": {"unit": "mg/dL"}}, "promote": True}
    for _ in range(4):
        server.client.fit("risk", "glm", files["patients"], "ill ~ age + glucose", **options)
    yield server, folder
    assert server.stop() == 0


@having("sh")
def test_the_commands_run(file, clinic, monkeypatch):
    server, folder = clinic
    monkeypatch.chdir(folder)
    stand_ins = {
        "$data": str(ROOT / re.search(r"data=(.*)", page("README.md"))[1]),
        "/var/lib/betahat": str(server.store),
        "/backups/monday": "monday",
        "other-server:50051": server.address,
        "1000": "20",  # resamples
        "DIGEST": server.client.version("risk@4").digest,
        "HASH": server.client.verify_audit().head,
    }
    for line in "".join(snippets(file, "sh")).replace("\\\n", "").splitlines():
        if not (command := COMMAND.match(line)):
            continue
        words = [stand_ins.get(word, word) for word in shlex.split(command[1].partition(" > ")[0], comments=True)]
        words += ["--help"] * bool(NEEDS_MORE.search(line))
        result = CliRunner().invoke(app, words, env={"BETAHAT_ADDRESS": server.address})
        if line.endswith("# refused"):
            assert isinstance(result.exception, BetahatError), line
        else:
            assert result.exit_code == 0, (line, result.exception, result.output)


def test_every_make_target_exists():
    targets = {target for file in PAGES for target in re.findall(r"(?m)(?:^|`)make ([a-z-]+)", file.read_text())}
    assert targets <= set(re.findall(r"(?m)^([a-z-]+):", page("Makefile")))


def test_the_tutorial_quotes_the_example_plugin():
    source = "".join(file.read_text() for file in (ROOT / "plugins/example").rglob("*.py"))
    assert [snippet for snippet in snippets(ROOT / "docs/plugins.md", "python") if snippet not in source] == []


def test_the_table_of_estimators_is_the_catalogue():
    rows = re.findall(r"(?m)^\| \[`(\w+)`\]\((\w+\.md).*?\|.*?\|.*?\|(.*)\|$", page("docs/estimators.md"))
    estimators = load_catalogue().estimators
    assert sorted(name for name, _, _ in rows) == sorted(estimators)
    for name, file, cells in rows:
        estimator = estimators[name]
        takes = ", ".join(words for trait, words in TAKES.items() if getattr(estimator.traits, trait))
        swept = next((f"`{parameter}`" for parameter in estimator.tunable), "")
        assert list(map(str.strip, cells.split("|"))) == [takes, swept, "yes" * estimator.traits.keeps_rows], name
        assert unnamed([name, *estimator.Params.model_fields], page(f"docs/{file}") + page("docs/formulas.md")) == []


def test_every_transform_is_documented():
    names = [name for one in load_catalogue().transforms.values() for name in (one.name, *one.Params.model_fields)]
    assert unnamed(names, page("docs/formulas.md") + page("docs/projections.md")) == []


def unnamed(names, text):
    return [name for name in names if not re.search(rf"[`(\s]{name}[`(=,]", text)]


def test_every_setting_metric_and_limit_is_documented(server):
    text = page("docs/operations.md")
    flags = [f"`--{field.name.replace('_', '-')}`" for field in dataclasses.fields(Settings)]
    assert [flag for flag in flags if flag not in text] == []
    assert set(re.findall(r"`(betahat_\w+)`", text)) == set(re.findall(r"# TYPE (betahat_\w+)", server.get("/metrics")))
    for name, value in vars(limits).items():
        if name.isupper() and isinstance(value, int):
            assert (f"| {value >> 20} MiB" if name.endswith("BYTES") else f"| {value:,}") in page("docs/limits.md")


def links(file):
    found = (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", file.read_text()))
    return [((file.parent / path).resolve() if path else file, anchor) for path, _, anchor in found]


def anchors(file):
    headings = re.findall(r"(?m)^#+ (.*)", file.read_text())
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    for file in [*PAGES, *ROOT.glob("clients/*/README.md")]:
        for target, anchor in links(file):
            assert anchor in anchors(target) if anchor else target.exists(), (file.name, target.name, anchor)


def test_the_readme_or_the_table_of_estimators_leads_to_every_page():
    listed = {target for name in ("README.md", "docs/estimators.md") for target, _ in links(ROOT / name)}
    assert set(PAGES[1:]) - listed == set()
