"""Runs in MLServer's environment. It writes the model and the requests, or reads a reply."""

import json
import sys
from pathlib import Path

import joblib
import numpy as np
from mlserver.grpc.dataplane_pb2 import ModelInferRequest, ModelInferResponse
from sklearn.linear_model import LogisticRegression


def write(folder, ports):
    data = np.load(folder / "data.npz")
    joblib.dump(
        LogisticRegression(C=np.inf, tol=1e-10, max_iter=1000).fit(data["x"], data["y"]), folder / "model.joblib"
    )
    model = {"name": "risk", "implementation": "mlserver_sklearn.SKLearnModel", "parameters": {"uri": "./model.joblib"}}
    (folder / "model-settings.json").write_text(json.dumps(model))
    # Its fastest settings.
    settings = {"parallel_workers": 0, "debug": False, "host": "127.0.0.1"}
    settings |= dict(zip(["grpc_port", "http_port", "metrics_port"], map(int, ports), strict=True))
    (folder / "settings.json").write_text(json.dumps(settings))
    for name, rows in (("one", data["new"][:1]), ("batch", data["new"])):
        for form in ("raw", "typed"):
            request = ModelInferRequest(model_name="risk", outputs=[{"name": "predict_proba"}])
            tensor = request.inputs.add(name="x", datatype="FP64", shape=rows.shape)
            if form == "raw":
                request.raw_input_contents.append(rows.tobytes())
            else:
                tensor.contents.fp64_contents.extend(rows.ravel())
            (folder / f"{name}-{form}.request").write_bytes(request.SerializeToString())


def read(folder):
    reply = ModelInferResponse.FromString((folder / "reply").read_bytes())
    np.save(folder / "reply.npy", np.frombuffer(reply.raw_output_contents[0]).reshape(-1, 2)[:, 1])


if __name__ == "__main__":
    write(Path(sys.argv[2]), sys.argv[3:]) if sys.argv[1] == "write" else read(Path(sys.argv[2]))
