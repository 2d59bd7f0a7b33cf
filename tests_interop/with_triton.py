"""Runs in tritonclient's environment. It reads a question, and prints the answer that each way of asking gets."""

import json
import queue
import sys

import numpy as np
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

asked = json.load(sys.stdin)
names, options = asked["outputs"], {"parameters": asked["parameters"], "request_id": "7", "model_version": "live"}
arrays = {name: np.array(v, object if name == "site" else float) for name, v in asked["rows"].items()}


def inputs(module, **form):
    return [
        module.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, **form)
        for name, array in arrays.items()
    ]


def columns(result):
    return {name: [v.decode() if isinstance(v, bytes) else v for v in result.as_numpy(name).tolist()] for name in names}


def error_from(client, module):
    try:
        client.infer("trial", inputs(module))
    except InferenceServerException as error:
        return error.message()


grpc = tritonclient.grpc.InferenceServerClient(asked["grpc"])
http = tritonclient.http.InferenceServerClient(asked["http"])
for client in (grpc, http):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("trial", "1")
    assert not client.is_model_ready("absent")
assert grpc.get_server_metadata().name == http.get_server_metadata()["name"] == "betahat"

replies = queue.Queue()
grpc.start_stream(lambda result, error: replies.put(error or result))
grpc.async_stream_infer("trial", inputs(tritonclient.grpc))
grpc.async_stream_infer("trial", inputs(tritonclient.grpc), **options)
errors = [replies.get(timeout=60).message(), error_from(grpc, tritonclient.grpc), error_from(http, tritonclient.http)]
as_json = [tritonclient.http.InferRequestedOutput(name, binary_data=False) for name in names]
results = [
    replies.get(timeout=60),
    grpc.infer("trial", inputs(tritonclient.grpc), **options),
    grpc.infer("trial", inputs(tritonclient.grpc), compression_algorithm="gzip", **options),
    http.infer("trial", inputs(tritonclient.http), **options),
    http.infer("trial", inputs(tritonclient.http, binary_data=False), outputs=as_json, **options),
    *(
        http.infer("trial", inputs(tritonclient.http), request_compression_algorithm=algorithm, **options)
        for algorithm in ("gzip", "deflate")
    ),
]
grpc.stop_stream()
needs = [[one.name for one in grpc.get_model_metadata("trial").inputs]]
needs.append([one["name"] for one in http.get_model_metadata("trial")["inputs"]])
print(json.dumps({"answers": list(map(columns, results)), "errors": errors, "needs": needs}))
