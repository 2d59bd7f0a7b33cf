import json
import os
import subprocess
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from manual import snippets
from support import ROOT

ROWS = {"age": [50.0, 140.0, 61.0], "dose": [2.5, 1.0, 3.0], "site": ["east", "west", "roof"]}
OPTIONS = {"interval": "confidence", "level": 0.8, "on_invalid": "skip"}


def output_of(*command, **options):
    variables = os.environ | {"PATH": f"{ROOT}/.cache/grpcurl/bin:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    result = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=120, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize(("peer", "ways"), [("triton", 7), ("mlserver", 3)])
def test_a_stock_client_gets_the_bits_of_our_own(server, peer, ways):
    expected = server.client.predict("trial", ROWS, **OPTIONS)
    assert list(expected["status"]) == ["ok", "extrapolated", "refused"]
    asked = {"grpc": server.address, "http": server.http.removeprefix("http://"), "outputs": list(expected)}
    command = ROOT / f".cache/{peer}/bin/python", Path(__file__).with_name(f"with_{peer}.py")
    found = json.loads(output_of(*command, input=json.dumps(asked | {"rows": ROWS, "parameters": OPTIONS})))
    assert len(found["answers"]) == ways
    for answer in found["answers"]:
        for name, values in expected.items():
            assert_array_equal(answer[name], [value or "" for value in values] if name == "label" else values, name)
    assert ["row 3: `site` is `roof`" in error for error in found["errors"]] == [True] * max(2, len(found["errors"]))
    assert found["needs"] == [list(ROWS)] * 2


@pytest.fixture(scope="module")
def risk(server):
    """What every page's first example should print."""
    row = {"radius": 15.2, "texture": 22.5, "compactness": 0.11}
    return str(server.client.predict("breast-cancer", row)["mean"][0])


@pytest.mark.parametrize("page", ["api.md", "http.md", "inference.md"])
def test_the_manuals_commands_run(server, risk, page):
    printed = [output_of("bash", "-e", "-c", snippet) for snippet in snippets(ROOT / "docs" / page, "sh", server)]
    assert risk in printed[0]


def test_the_manuals_triton_example_runs(server, risk):
    (snippet,) = snippets(ROOT / "docs/inference.md", "python", server)
    assert risk in output_of(ROOT / ".cache/triton/bin/python", "-c", snippet)


def test_grpcurl_finds_the_inference_service_by_reflection(server):
    method = "inference.GRPCInferenceService/ModelMetadata"
    described = json.loads(output_of("grpcurl", "-plaintext", "-d", '{"name": "trial"}', server.address, method))
    assert described["versions"] == ["1"]
