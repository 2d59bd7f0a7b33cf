"""Runs in MLServer's environment. It reads a question, and prints the answer that each way of asking gets."""

import http.client
import json
import sys

import grpc
import pandas as pd
from mlserver import types
from mlserver.codecs import PandasCodec
from mlserver.grpc import converters, dataplane_pb2, dataplane_pb2_grpc

asked = json.load(sys.stdin)
# Its codec does not know the text type of pandas 3.
frame = pd.DataFrame(asked["rows"]).astype({"site": object})
stub = dataplane_pb2_grpc.GRPCInferenceServiceStub(grpc.insecure_channel(asked["grpc"]))
connection = http.client.HTTPConnection(asked["http"])


def fetch(verb, path, body=None):
    connection.request(verb, f"/v2/models/trial{path}", body)
    return json.load(connection.getresponse())


def request(parameters, use_bytes):
    made = PandasCodec.encode_request(frame, use_bytes=use_bytes)
    made.parameters = types.Parameters(content_type="pd", **parameters)
    return made


def over_grpc(parameters, use_raw=False):
    message = converters.ModelInferRequestConverter.from_types(request(parameters, True), "trial", use_raw=use_raw)
    return converters.ModelInferResponseConverter.to_types(stub.ModelInfer(message))


def over_http(parameters):
    return fetch("POST", "/infer", request(parameters, False).model_dump_json())


def columns(response):
    table = PandasCodec.decode_response(response)
    return {name: [v.decode() if isinstance(v, bytes) else v for v in table[name].tolist()] for name in table}


errors = [types.InferenceErrorResponse(**over_http({})).error]
try:
    over_grpc({})
except grpc.RpcError as error:
    errors.append(error.details())
parameters = asked["parameters"] | {"level": str(asked["parameters"]["level"])}
responses = [over_grpc(parameters), over_grpc(parameters, True), types.InferenceResponse(**over_http(parameters))]
metadata = [
    converters.ModelMetadataResponseConverter.to_types(
        stub.ModelMetadata(dataplane_pb2.ModelMetadataRequest(name="trial"))
    ),
    types.MetadataModelResponse(**fetch("GET", "")),
]
needs = [[one.name for one in described.inputs] for described in metadata]
print(json.dumps({"answers": list(map(columns, responses)), "errors": errors, "needs": needs}))
