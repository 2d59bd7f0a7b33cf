"""The protocol's calls about the server and its models."""

import asyncio
import importlib.metadata

from betahat.api.calls import Context, Door
from betahat.api.inference.requests import ref_of
from betahat.api.inference.tensors import datatype_of
from betahat.errors import Refusal
from betahat.service.service import Service
from betahat.service.serving import Served
from betahat_wire.inference import inference_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["GRPCInferenceService"]


class Metadata:
    def __init__(self, service: Service, door: Door) -> None:
        self._serving, self._door = service.serving, door

    async def server_live(self, request: pb.ServerLiveRequest, _: Context) -> pb.ServerLiveResponse:
        return pb.ServerLiveResponse(live=True)

    async def server_ready(self, request: pb.ServerReadyRequest, _: Context) -> pb.ServerReadyResponse:
        return pb.ServerReadyResponse(ready=not self._door.draining)

    async def server_metadata(self, request: pb.ServerMetadataRequest, _: Context) -> pb.ServerMetadataResponse:
        version = await asyncio.to_thread(importlib.metadata.version, "betahat")
        return pb.ServerMetadataResponse(name="betahat", version=version, extensions=["binary_tensor_data"])

    async def model_ready(self, request: pb.ModelReadyRequest, _: Context) -> pb.ModelReadyResponse:
        try:
            await self._serving.resolve(ref_of(request.name, request.version))
        except Refusal:
            return pb.ModelReadyResponse(ready=False)
        return pb.ModelReadyResponse(ready=True)

    async def model_metadata(self, request: pb.ModelMetadataRequest, _: Context) -> pb.ModelMetadataResponse:
        return await asyncio.to_thread(_describe, await self._serving.resolve(ref_of(request.name, request.version)))


def _describe(served: Served) -> pb.ModelMetadataResponse:
    response = pb.ModelMetadataResponse(name=served.model, versions=[str(served.number)], platform="betahat")
    inputs = served.predictor.recipe.inputs
    widths = dict(zip(inputs.names, inputs.widths, strict=True))
    for name, width in widths.items():
        response.inputs.add(name=name, datatype="FP64", shape=[-1, width] if width > 1 else [-1])
    for name in dict.fromkeys(category.name for category in inputs.categories if category.name not in widths):
        response.inputs.add(name=name, datatype="BYTES", shape=[-1])
    for name, column in served.specimen().columns().items():
        response.outputs.add(name=name, datatype=datatype_of(column), shape=[-1])
    return response
