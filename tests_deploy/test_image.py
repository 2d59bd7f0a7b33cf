"""The Dockerfile's build stage, run in a folder instead of a container."""

import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from betahat_client import Client
from running import DEPLOY, PATH, assert_all_are_flags, attempt, output_of
from support import ROOT, wait_until


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The command that starts the server, with the image's variables, and the folder that stands for its root."""
    root, context = tmp_path_factory.mktemp("image"), tmp_path_factory.mktemp("context")
    for name in re.findall(r"^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    text = re.sub(r"/(opt|tmp|var)/", rf"{root}/\1/", (DEPLOY / "Dockerfile").read_text().replace("\\\n", ""))
    _, build, final = text.split("\nFROM ")
    for command in re.findall(r"^RUN (.*)", build, re.MULTILINE):
        output_of("sh", "-c", command, cwd=context, PATH=f"{Path(sys.executable).parent}:{PATH}")
    shutil.rmtree(context)
    variables = dict(pair.replace("$PATH", PATH).split("=") for pair in re.search(r"\nENV (.*)", final)[1].split())
    assert_all_are_flags(variables)
    command = [word for line in re.findall(r"\n(?:ENTRYPOINT|CMD) (.*)", final) for word in json.loads(line)]
    return command, variables, root


def files(folder):
    return {file.relative_to(folder) for file in folder.rglob("*") if file.is_file()}


def test_every_module_with_kernels_is_compiled(image):
    kernels = image[2] / "opt/betahat/kernels"
    compiled = {(file.parent.name.rpartition("_")[0], file.name.partition(".")[0]) for file in files(kernels)}
    sources = [*(ROOT / "plugins/betahat_plugins").rglob("*.py"), *(ROOT / "server").rglob("*.py")]
    with_kernels = [file for file in sources if re.search(r"njit\(|\n@kernel\n", file.read_text())]
    assert compiled == {(file.parent.name, file.stem) for file in with_kernels}


def test_it_refuses_to_start_unprotected(image):
    command, variables, _ = image
    assert "--insecure" in attempt(*command, "--port", "0", "--http-port", "0", **variables).stderr


def test_it_fits_without_compiling_or_writing_to_its_root(image, stack, tmp_path):
    command, variables, root = image
    before, log = files(root / "opt"), tmp_path / "server.log"
    flags = ["--host", "127.0.0.1", "--port", "0", "--http-port", "0"]
    server = subprocess.Popen([*command, *flags], env=variables, stderr=stack.enter_context(log.open("w")))
    stack.callback(server.wait)
    stack.callback(server.terminate)
    wait_until(lambda: '"ready"' in log.read_text())
    client = stack.enter_context(Client(re.search(r'"grpc": "(.*?)"', log.read_text())[1]))
    script = runpy.run_path(DEPLOY / "docker/compile_kernels.py")
    for estimator, formula, params in script["FITS"]:
        # Other rows than the build's.
        rows = script["made_up"](rows=333)
        client.predict(client.fit("m", estimator, rows, formula, params=params).ref, rows)
    assert files(root / "opt") == before
    assert files(Path(variables["NUMBA_CACHE_DIR"])) == files(root / "opt/betahat/kernels")
