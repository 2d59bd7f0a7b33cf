"""Runs both ports, from start-up to the end of the drain."""

import asyncio
import gc
import logging
import math
import signal
import socket
import sys
import time
import warnings
from collections.abc import Callable

import grpc
import uvloop
from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1.health_pb2 import HealthCheckResponse
from prometheus_client.registry import Collector

from betahat import limits, logs
from betahat.api import console, prediction
from betahat.api.answering import Answerer
from betahat.api.calls import Door, Operation, operations
from betahat.api.console.drawing import Drawer
from betahat.api.http import routes
from betahat.api.http.app import App
from betahat.api.http.pages import own_pages
from betahat.api.http.server import HttpServer, Uvicorn
from betahat.api.inference import metadata
from betahat.api.inference import rest as inference_rest
from betahat.api.inference import rpc as inference_rpc
from betahat.api.ports import address_of
from betahat.api.processes.team import Team
from betahat.api.registry import Registry
from betahat.api.rpc import Handlers
from betahat.api.tls import Certificates
from betahat.api.training import Training
from betahat.errors import Refusal
from betahat.numerics.blocks import keep_freed_memory
from betahat.service.access import Tokens
from betahat.service.service import Service
from betahat.service.settings import Settings
from betahat_wire.v1 import registry_pb2, training_pb2

# It gets the gRPC and the HTTP address, on a thread of its own.
OnReady = Callable[[str, str], None]

_TRAINING = training_pb2.DESCRIPTOR.services_by_name["TrainingService"]
_REGISTRY = registry_pb2.DESCRIPTOR.services_by_name["RegistryService"]
_OPTIONS = [
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    # A call that is not being read can send only this much. Left to itself, gRPC takes in every message whole.
    ("grpc.http2.lookahead_bytes", 128 << 10),
    ("grpc.http2.bdp_probe", 0),
    # Calls that wait for the event loop. gRPC ends any more as CANCELLED, by default from 1,000 on.
    ("grpc.server.max_pending_requests", 10_000),
    ("grpc.server.max_pending_requests_hard_limit", 10_000),
    # Devices idle for hours. They may ping every 10 s, and we ping them to notice those that vanished.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.keepalive_time_ms", 300_000),
]
# After the last call, how long open prediction streams get to finish the message in hand.
_STREAM_GRACE_SECONDS = 0.5


def run(settings: Settings, http_socket: socket.socket, on_ready: OnReady | None = None) -> None:
    """A server of one process. Returns after SIGTERM or SIGINT."""
    address = http_socket.getsockname()[:2]

    async def main() -> None:
        await serve(settings, address, Uvicorn(http_socket), stop_on_signals(), on_ready)

    uvloop.run(main())


def stop_on_signals() -> asyncio.Event:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    return stopping


async def serve(
    settings: Settings,
    http_address: tuple[str, int],
    http: HttpServer,
    stopping: asyncio.Event,
    on_ready: OnReady | None = None,
    team: Team | None = None,
) -> None:
    # A prediction waits this long for a thread that is running Python. The default is 5 ms.
    sys.setswitchinterval(0.00001)
    keep_freed_memory()
    # Predictions judge their results instead. NumPy's own setting would not reach the tasks that pyvoy makes.
    warnings.filterwarnings("ignore", ".* encountered in ", RuntimeWarning)
    gc.set_threshold(5000)  # or a crowd of calls would set off a collection each time

    certificates = Certificates(settings) if settings.tls_cert else None
    service = Service(settings, is_keeper=team is None or team.is_keeper)
    tokens = Tokens(service.store) if settings.auth else None
    if tokens is not None and not len(tokens):
        logs.event("no_tokens", logging.WARNING, advice="every call is refused until `betahat token create` makes one")
    refreshing = [asyncio.create_task(one.keep_fresh()) for one in (certificates, tokens) if one is not None]
    door = Door(service.metrics, tokens, settings.max_calls)
    handlers, answerer = Handlers(door), Answerer(service, door)
    kept = _operations(door, (_TRAINING, Training(service)), (_REGISTRY, Registry(service)))
    by_name = {
        **_operations(door, (prediction.SERVICE, prediction.Prediction(answerer))),
        **(await team.join(service, kept) if team else kept),
        **_operations(door, (metadata.SERVICE, metadata.Metadata(service, door))),
    }
    await service.open()
    handlers.add_operations(by_name.values())
    # Predictions have handlers of their own, which take the place of the general one.
    prediction.add_handlers(handlers, answerer)
    inference_rpc.add_handlers(handlers, answerer)
    checks = await handlers.add_standard([prediction.SERVICE, _TRAINING, _REGISTRY, metadata.SERVICE])
    server = grpc.aio.server(handlers=[handlers], options=_options(settings))

    async def own_metrics() -> Collector:
        return service.metrics.registry

    async def tell_of_keeper(is_there: bool) -> None:
        for one in (_TRAINING, _REGISTRY):
            await checks.set(
                one.full_name, HealthCheckResponse.SERVING if is_there else HealthCheckResponse.NOT_SERVING
            )

    drawer = Drawer()
    pages = console.endpoints(by_name, door, service, drawer)
    endpoints = [
        *inference_rest.endpoints(by_name, answerer),
        *routes.endpoints(by_name, answerer),
        *(map(team.with_traffic, pages) if team else pages),
        *own_pages(door, team.pool.metrics if team else own_metrics, by_name),
    ]
    if team:
        refreshing.append(asyncio.create_task(team.watch_keeper(tell_of_keeper)))
    await http.start(App(endpoints, door, settings), handlers, certificates)
    try:
        host, http_port = http_address
        wanted = address_of(host, settings.port)
        try:
            port = (
                server.add_secure_port(wanted, certificates.for_grpc())
                if certificates
                else server.add_insecure_port(wanted)
            )
        except RuntimeError:
            raise Refusal("PORT_IN_USE", f"cannot listen on {wanted}", "UNAVAILABLE") from None
        # What start-up made lives for ever, and scanning it would stall predictions.
        gc.freeze()
        await server.start()
        addresses = address_of(host, port), address_of(host, http_port)
        if team:
            team.on_ready(service.catalogue.loaded)
        else:
            plugins = service.catalogue.loaded
            logs.event("ready", grpc=addresses[0], http=addresses[1], store=settings.store, plugins=plugins)
        if on_ready:
            await asyncio.to_thread(on_ready, *addresses)
        await stopping.wait()
        door.draining = True
        logs.event("draining")
        http.drain()
        await checks.enter_graceful_shutdown()
        refusing = asyncio.create_task(server.stop(settings.drain_timeout + 5))
        deadline = time.monotonic() + settings.drain_timeout
        while (door.calls_in_progress or service.training.busy) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        await service.training.close()
        await server.stop(_STREAM_GRACE_SECONDS)
        await refusing
    finally:
        for task in refreshing:
            task.cancel()
        await server.stop(None)
        await asyncio.gather(http.stop(), service.close())
        drawer.close()
    logs.event("stopped")


def _operations(door: Door, *servicers: tuple[ServiceDescriptor, object]) -> dict[str, Operation]:
    return {one.method.name: one for service, servicer in servicers for one in operations(service, servicer, door)}


def _options(settings: Settings) -> list[tuple[str, int]]:
    age = math.ceil(1000 * settings.max_connection_age)
    return [
        *_OPTIONS,
        # gRPC's default would let a second server bind the same port and quietly take half the calls.
        ("grpc.so_reuseport", int(settings.processes > 1)),
        *[("grpc.max_connection_age_ms", age)] * bool(age),
    ]
