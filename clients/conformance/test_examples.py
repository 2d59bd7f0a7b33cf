"""The examples, and the READMEs that quote them."""

import re
import subprocess

import numpy as np
import pytest
from programs import CLIENTS, Program, command

from betahat.cli.demo import DATA
from support import Server, environment

SOURCES = {
    "typescript": "examples/first.ts",
    "go": "examples/first/main.go",
    "java": "src/test/java/betahat/examples/First.java",
    "cpp": "examples/first.cc",
}


@pytest.mark.parametrize("language", SOURCES)
def test_the_first_prediction(language, server):
    params = {"family": "binomial", "event": "malignant"}
    formula = "diagnosis ~ radius + texture + log(compactness)"
    server.client.fit("breast-cancer", "glm", DATA, formula, params=params, promote=True, request_id="the-demo")
    (risk,) = server.client.predict("breast-cancer", {"radius": [15.2], "texture": [22.5], "compactness": [0.11]})[
        "mean"
    ]
    variables = environment(BETAHAT_ADDRESS=server.address)
    printed = subprocess.check_output(command(language, "first"), env=variables, text=True, timeout=120)
    assert printed.lower() == f"breast-cancer@1 ok {risk:.4f}\n"


@pytest.mark.parametrize("language", SOURCES)
def test_the_readme_quotes_its_example(language):
    quoted = re.search(rf"```{language}\n(.*?)```", (CLIENTS / language / "README.md").read_text(), re.DOTALL)[1]
    assert " ".join(quoted.split()) in " ".join((CLIENTS / language / SOURCES[language]).read_text().split())


def test_the_device_shows_only_good_numbers_and_outlives_its_server(tmp_path):
    spectra = np.random.default_rng(0).uniform(size=(30, 3))
    training = {"spectrum": spectra, "glucose": spectra @ [1, 2, 3]}
    server = Server(tmp_path)
    try:
        digest = server.client.fit("glucose", "ols", training, "glucose ~ spectrum", promote=True).digest
        with Program([*command("cpp", "device"), server.address, "glucose", digest]) as device:

            def shown(spectrum):
                device.write(spectrum)
                return device.read()

            assert shown("0.5 0.5 0.5") == "3.000000"
            assert shown("0.5 50 0.5") == "--- out of range"
            assert shown("0.5 nan 0.5") == shown("0.5 0,5 0.5") == "--- bad reading"
            assert shown("0.5 0.5").startswith("--- error")
            assert shown("").startswith("--- error")
            for end in (subprocess.Popen.terminate, subprocess.Popen.kill):
                assert shown("0.5 0.5 0.5") == "3.000000"
                end(server.process)
                server.stop()
                assert shown("0.4 0.4 0.4") == "--- reconnecting"
                server = Server(tmp_path, port=int(server.address.rpartition(":")[2]))
                assert device.read() == "2.400000"
            server.client.fit("glucose", "ols", training, "glucose ~ spectrum - 1", promote=True)
            assert shown("0.5 0.5 0.5") == "--- error DIGEST_MISMATCH"
    finally:
        server.stop()
