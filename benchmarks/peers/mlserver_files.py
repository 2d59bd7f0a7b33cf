"""Runs in MLServer's environment, and writes its model and its settings."""

import json
import sys
from pathlib import Path

import joblib
import numpy as np
from sklearn.linear_model import LogisticRegression

folder, name, ports = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
data = np.load(folder / "data.npz")
joblib.dump(LogisticRegression(C=np.inf, tol=1e-10, max_iter=1000).fit(data["x"], data["y"]), folder / "model.joblib")
model = {"name": name, "implementation": "mlserver_sklearn.SKLearnModel", "parameters": {"uri": "./model.joblib"}}
(folder / "model-settings.json").write_text(json.dumps(model))
# Its fastest settings.
settings = {"parallel_workers": 0, "debug": False, "host": "127.0.0.1"}
settings |= dict(zip(["grpc_port", "http_port", "metrics_port"], map(int, ports), strict=True))
(folder / "settings.json").write_text(json.dumps(settings))
