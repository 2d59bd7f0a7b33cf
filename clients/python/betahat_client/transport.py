"""The channel: deadlines, retries and errors."""

import random
import time
from collections.abc import Callable
from typing import Any, TypeVar

import grpc
from google.protobuf import message_factory

from betahat_client.errors import BetahatError
from betahat_wire.v1 import prediction_pb2, registry_pb2, training_pb2

T = TypeVar("T")

_YEARS = 1e8
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    # gRPC's own back-off grows to two minutes, long after a restarted server is back.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Otherwise a new client would inherit the back-off of an earlier one.
    ("grpc.use_local_subchannel_pool", 1),
]


def seconds(timeout: float | None) -> float:
    """None means no deadline. gRPC takes an infinite one as already past."""
    return _YEARS if timeout is None else min(timeout, _YEARS)


class Transport:
    def __init__(self, address: str, retries: int) -> None:
        self._address, self._retries = address, retries
        self._channel = channel = grpc.insecure_channel(address, _OPTIONS)
        shapes: dict[tuple[bool, bool], Callable[..., Any]] = {
            (False, False): channel.unary_unary,
            (False, True): channel.unary_stream,
            (True, False): channel.stream_unary,
            (True, True): channel.stream_stream,
        }
        self.methods: dict[str, Callable[..., Any]] = {
            method.name: shapes[method.client_streaming, method.server_streaming](
                f"/{service.full_name}/{method.name}",
                message_factory.GetMessageClass(method.input_type).SerializeToString,
                message_factory.GetMessageClass(method.output_type).FromString,
            )
            for file in (prediction_pb2, registry_pb2, training_pb2)
            for service in file.DESCRIPTOR.services_by_name.values()
            for method in service.methods
        }

    def close(self) -> None:
        self._channel.close()

    def call(self, method: str, request: object, timeout: float | None, retry: bool = True) -> Any:
        return self.attempt(lambda left: self.methods[method](request, timeout=left), timeout, retry)

    def attempt(self, action: Callable[[float], T], timeout: float | None, retry: bool = True) -> T:
        """Gives `action` the seconds left, and repeats it while the server is unavailable, within one deadline."""
        deadline, retries = time.monotonic() + seconds(timeout), 0
        while True:
            try:
                return action(deadline - time.monotonic())
            except grpc.RpcError as error:
                pause = min(0.1 * 2**retries, 1.0) * random.uniform(0.8, 1.2)
                again = retry and retries < self._retries and time.monotonic() + pause < deadline
                if error.code() != grpc.StatusCode.UNAVAILABLE or not again:
                    raise self.translate(error) from None
            time.sleep(pause)
            retries += 1

    def translate(self, error: Any) -> BetahatError:
        trailers = {key: value for key, value in error.trailing_metadata() or ()}  # noqa: C416
        code, message = error.code().name, error.details() or ""
        if code == "UNAVAILABLE" and "betahat-reason" not in trailers:
            message = f"cannot reach a betahat server at {self._address}; is `betahat serve` running? ({message})"
        return BetahatError(code, trailers.get("betahat-reason", code), message, trailers.get("x-request-id", ""))
