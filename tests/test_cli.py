import csv
import io
import json
import os
import pty
import re
import subprocess

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from betahat.cli.app import app
from betahat.cli.output import print_csv
from betahat_client import Client
from manual import snippets
from support import BETAHAT, ROOT, TRIAL, environment, run


@pytest.fixture
def betahat(server):
    """In this process, which saves each command's start-up."""

    def betahat(*words):
        result = CliRunner().invoke(app, list(map(str, words)), env={"BETAHAT_ADDRESS": server.address})
        assert result.exit_code == 0, (result.exception, result.output)
        return result.stdout

    return betahat


def test_the_summary_reads_as_rs(betahat, name):
    lines = betahat("fit", name, "ols", TRIAL, "sbp ~ age * site + log(dose)").splitlines()
    # R's summary.lm prints the same figures.
    assert "Residual standard error: 8.741 on 83 degrees of freedom" in lines
    assert "F-statistic: 4.131 on 6 and 83 DF,  p-value: 0.00112" in lines
    assert ["log(dose)", "6.6299", "1.7557", "3.776", "0.000298", "***"] in [line.split()[:6] for line in lines]
    assert "Terms:" in lines
    assert betahat("show", f"{name}@1").splitlines() == lines


def test_every_file_format_gives_the_same_version(betahat, name, tmp_path):
    frame = pl.read_csv(TRIAL)
    frame.write_csv(tmp_path / "trial.tsv", separator="\t")
    frame.write_parquet(tmp_path / "trial.parquet")
    frame.write_excel(tmp_path / "trial.xlsx")
    betahat("upload", name, TRIAL)
    versions = [
        json.loads(
            betahat(
                "fit", name, "glm", file, "ill ~ dose + site", "-p", "family=binomial", "-p", "firth=true", "--json"
            )
        )
        for file in (TRIAL, *tmp_path.iterdir(), f"@{name}")
    ]
    assert len({version["digest"] for version in versions}) == 1
    assert versions[0]["params"]["firth"] is True
    assert name in betahat("datasets")
    betahat("delete", f"@{name}")


def test_predict_writes_csv_into_a_pipe_and_a_table_on_a_terminal(betahat, server, name, trial):
    server.client.fit(name, "ols", trial, "sbp ~ dose", promote=True)
    expected = server.client.predict(name, trial, interval="prediction", level=0.8)
    rows = list(
        csv.DictReader(io.StringIO(betahat("predict", name, TRIAL, "--interval", "prediction", "--level", 0.8)))
    )
    assert [float(row["upper"]) for row in rows] == list(expected["upper"])
    assert json.loads(betahat("predict", name, TRIAL, "--json"))["predictions"]["mean"] == list(expected["mean"])

    assert "DIGEST_MISMATCH" in run("predict", name, TRIAL, "--digest", "0" * 64, "--address", server.address).stderr

    screen, terminal = pty.openpty()
    with (
        subprocess.Popen([BETAHAT, "predict", name, TRIAL, "--address", server.address], stdout=terminal),
        os.fdopen(screen) as shown,
    ):
        assert shown.readline().startswith(f"{name}@1  digest")
        assert shown.readline().split() == ["mean", "status", "reason"]
        assert shown.readline().split() == [f"{expected['mean'][0]:.1f}", "ok"]
        os.close(terminal)


def test_text_stays_text(betahat, client, name, tmp_path):
    classes = ["=cmd|'/c calc'!A1", "[bold]\x1b[2J"]
    data = {"x": [1, 2, 3, 4], "y": [classes[0], classes[1], classes[0], classes[1]]}
    client.fit(name, "glm", data, "y ~ x", params={"family": "binomial", "event": classes[1]}, promote=True)
    (tmp_path / "new.csv").write_text("x\n1\n")
    assert (
        next(csv.DictReader(io.StringIO(betahat("predict", name, tmp_path / "new.csv"))))["label"] == f"'{classes[0]}"
    )
    assert "[bold]\\x1b[2J" in betahat("show", name)


def test_releasing(betahat, client, name, trial):
    for _ in range(2):
        client.fit(name, "ols", trial, "sbp ~ dose", request_id=f"{name}-{_}")
    assert betahat("promote", f"{name}@1") == f"{name}@live is {name}@1\n"
    assert betahat("promote", f"{name}@2", "--reason", "narrower") == f"{name}@live is {name}@2, in place of {name}@1\n"
    assert json.loads(betahat("rollback", name, "--json"))["ref"] == f"{name}@1"
    assert [name, "2", "2", "live=1"] in [line.split() for line in betahat("list").splitlines()]
    assert "narrower" in betahat("audit", name)
    assert betahat("job", f"{name}-1") == f"succeeded: {name}@2\n"
    betahat("delete", f"{name}@2")
    betahat("delete", f"{name}@live")
    assert [(one["ref"], one["aliases"]) for one in json.loads(betahat("list", name, "--json"))] == [(f"{name}@1", [])]


def test_estimators(betahat):
    assert "Least squares" in betahat("estimators")
    assert 'covariance: classical | hc3  (default: "classical")' in betahat("estimators", "ols")


def test_an_error_is_one_line(server, name):
    result = run("fit", name, "ols", TRIAL, "sbp ~ Dose", BETAHAT_ADDRESS=server.address)
    assert result.returncode == 1
    assert result.stderr == "error: the data has no column `Dose` (did you mean `dose`?) [UNKNOWN_COLUMN]\n"
    result = run("fit", name, "glm", TRIAL, "sbp ~ dose", "-p", "binomial", BETAHAT_ADDRESS=server.address)
    assert "KEY=VALUE" in result.stderr


@pytest.mark.parametrize("words", [["list"], ["revoke", "ana"]])
def test_a_mistyped_store_is_not_made_and_found_to_have_no_tokens(tmp_path, words):
    result = CliRunner().invoke(app, ["token", *words, "--store", str(tmp_path / "typo")])
    assert result.exception.reason == "NO_STORE"
    assert list(tmp_path.iterdir()) == []


def test_the_demo_fits_predicts_and_keeps_serving(tmp_path):
    for _ in range(2):
        command = [BETAHAT, "demo", "--port", "0", "--http-port", "0"]
        with subprocess.Popen(
            command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, env=environment(PYTHONPATH="")
        ) as demo:
            try:
                shown = ""
                while "BETAHAT_ADDRESS" not in (line := demo.stdout.readline()) and line:
                    shown += line
                assert all(words in shown for words in ("Wolberg", "Odds ratios:", "Residual deviance", "extrapolated"))
                with Client(line.partition("=")[2].strip()) as client:
                    assert client.model("breast-cancer").version_count == 1
                (snippet,) = snippets(ROOT / "README.md", "python")
                exec(snippet.replace("127.0.0.1:50051", line.partition("=")[2].strip()), names := {})
                assert names["risk"]["lower"] < names["risk"]["mean"] < names["risk"]["upper"]
            finally:
                demo.terminate()
                demo.communicate()  # closing the pipe could cut off its last line
        assert demo.returncode == 0


def test_csv_keeps_every_value(capsys):
    numbers, texts = [0.1 + 0.2, -1e-300, np.inf, np.nan], ['a,"b"\nc', "-1", "", None]
    print_csv({"=mean": np.array(numbers), "label": np.array(texts, object)})
    header, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    assert header == ["'=mean", "label"]
    assert [(float(x) if x else None, y) for x, y in rows] == list(
        zip([*numbers[:3], None], [*texts[:3], ""], strict=True)
    )


@pytest.mark.parametrize("label", ["=1+1", " @x", "a;=1+1", "a\t+b", "a\r=1+1", "＝1", 'a;"=1'])
def test_no_part_of_a_label_can_start_a_formula(label, capsys):
    print_csv({"label": np.array([label], object)})
    cells = re.split(r"[,;\t\r\n]", capsys.readouterr().out)
    assert [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@＝"))] == []
    assert any("'" in cell for cell in cells)
