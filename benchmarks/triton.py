"""The predictions of `predict`, with `--http-server envoy`, beside Triton with a bare NumPy model."""

import contextlib
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from find_libpython import find_libpython

from betahat_client import Client
from harness import ROOT, betahat, free_port, machine, print_table, running
from predict import (
    BLOCK,
    BUSY,
    INFER,
    LOADS,
    PREDICT,
    measure,
    named,
    raw_answers,
    request_for,
    simulate,
    tensor_request,
    unary,
)

VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
PEER = ROOT / ".cache/tritonserver"
PACKAGES = PEER / f"lib/python{VERSION}/site-packages"
# Each load is credited with the best of these.
SETTINGS = {
    "plain": "max_batch_size: 10000",
    "batching": "max_batch_size: 10000 dynamic_batching {}",
    "two-batching": "max_batch_size: 10000 dynamic_batching {} instance_group [{count: 2 kind: KIND_CPU}]",
}
TENSORS = """backend: "python"
input [{name: "x" data_type: TYPE_FP64 dims: [20]}]
output [{name: "mean" data_type: TYPE_FP64 dims: [1]}]
"""


@contextlib.contextmanager
def triton(folder, coefficients):
    """Its own server and Python backend, without PyTriton's proxy between them."""
    home, models, backend = PACKAGES / "pytriton/tritonserver", folder / "models", folder / "backends/python"
    shutil.copytree(home / "backends/python", backend)
    shutil.copy(home / f"python_backend_stubs/{VERSION}/triton_python_backend_stub", backend)
    for name, settings in SETTINGS.items():
        (models / name / "1").mkdir(parents=True)
        (models / name / "config.pbtxt").write_text(TENSORS + settings)
        shutil.copy(ROOT / "benchmarks/peers/triton_model.py", models / name / "1/model.py")
    np.save(models / "coefficients.npy", coefficients)
    port = free_port()
    command = [home / "bin/tritonserver", f"--model-repository={models}", f"--backend-directory={backend.parent}"]
    command += ["--grpc-address=127.0.0.1", f"--grpc-port={port}", "--allow-http=false", "--allow-metrics=false"]
    libraries = f"{PACKAGES / 'nvidia_pytriton.libs'}:{Path(find_libpython()).parent}"
    variables = {
        "PATH": f"{PEER / 'bin'}:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": libraries,
        "OPENBLAS_NUM_THREADS": "1",
    }
    with running(command, port, env=os.environ | variables) as server:
        server.wait_for(INFER, tensor_request(np.zeros((1, 20)), "raw", model="plain"))
        yield server


def main():
    random = np.random.default_rng(0)
    (x, y), (new, _) = simulate(random, 5000), simulate(random, 10_000)
    new[0] = x[0]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ours = stack.enter_context(betahat(folder / "store", "--http-server", "envoy"))
        client = stack.enter_context(Client(ours.address))
        for name, columns in (("risk", named(x)), (BLOCK, {"x": x})):
            version = client.fit(name, "glm", columns | {"y": y}, "y ~ .", params={"family": "binomial"}, promote=True)
        peer = stack.enter_context(triton(folder, version.tables["coefficients"]["estimate"]))
        np.testing.assert_allclose(
            raw_answers(ours, new, "mean"), raw_answers(peer, new, "mean", "batching"), atol=1e-12
        )
        port = free_port()
        command = [Path(sys.executable).with_name("pyvoy"), "echo_asgi", "--port", str(port), "--no-lifespan"]
        floor = stack.enter_context(running(command, port, cwd=ROOT / "benchmarks/peers"))
        floor.wait_for(PREDICT, b"")
        jobs = {}
        for load in LOADS:
            rows, shape = new[: load.rows], (load.calls * (3 if load is BUSY else 1), load.in_flight)
            jobs[load, "Predict"] = unary(ours, PREDICT, request_for(rows).SerializeToString(), *shape)
            jobs[load, "floor"] = unary(floor, PREDICT, request_for(rows).SerializeToString(), *shape)
            jobs[load, "ModelInfer"] = unary(ours, INFER, tensor_request(rows, "raw"), *shape)
            jobs |= {
                (load, name): unary(peer, INFER, tensor_request(rows, "raw", model=name), *shape) for name in SETTINGS
            }
        results = measure(jobs)

    def row(load, way):
        figure, best, style = ("per_second", max, "{:,.0f}/s") if load is BUSY else ("median_ms", min, "{:.3f} ms")
        own, *theirs, bare = (
            statistics.median(getattr(one, figure) for one in results[load, name]) for name in (way, *SETTINGS, "floor")
        )
        ratio = own / best(theirs) if load is BUSY else best(theirs) / own
        return [f"`{way}`: {load.title}", *map(style.format, (own, *theirs)), f"{ratio:.2f}x", style.format(bare)]

    print(machine())
    headings = ["`--http-server envoy`", "betahat", *(f"Triton, {name}" for name in SETTINGS), "ratio", "bare pyvoy"]
    print_table(headings, [row(load, way) for way in ("Predict", "ModelInfer") for load in LOADS])


if __name__ == "__main__":
    main()
