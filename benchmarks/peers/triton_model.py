"""A bare logistic regression for Triton's Python backend, which hands over the calls of a batch together."""

from pathlib import Path

import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments):
        coefficients = np.load(Path(arguments["model_repository"]).parent / "coefficients.npy")
        self.intercept, self.slopes = coefficients[0], coefficients[1:]

    def execute(self, requests):
        parts = [request.inputs()[0].as_numpy() for request in requests]
        x = np.concatenate(parts) if len(parts) > 1 else parts[0]
        risks = 1 / (1 + np.exp(-self.intercept - x @ self.slopes))[:, None]
        responses, start = [], 0
        for part in parts:
            responses.append(triton.InferenceResponse([triton.Tensor("mean", risks[start : start + len(part)])]))
            start += len(part)
        return responses
