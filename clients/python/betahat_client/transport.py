"""The channel: deadlines, retries and errors."""

import functools
import random
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import grpc
from google.protobuf import message_factory

from betahat_client.errors import BetahatError, invalid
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


@dataclass(frozen=True)
class Tls:
    """PEM files: the authority to trust in place of the system's, and for mutual TLS a certificate with its key."""

    ca: str | Path | None = None
    certificate: str | Path | None = None
    key: str | Path | None = None

    def credentials(self) -> grpc.ChannelCredentials:
        if bool(self.certificate) != bool(self.key):
            raise invalid("INVALID_OPTION", "a client's `certificate` and its `key` go together")
        try:
            files = [Path(file).read_bytes() if file else None for file in (self.ca, self.key, self.certificate)]
        except OSError as error:
            raise invalid("INVALID_OPTION", f"cannot read {error.filename}: {error.strerror}") from None
        except (TypeError, ValueError):
            raise invalid("INVALID_OPTION", "`ca`, `certificate` and `key` must be paths of PEM files") from None
        return grpc.ssl_channel_credentials(*files)


def _checked(token: str, address: str, tls: Tls | None) -> str:
    if not re.fullmatch(r"[!-~]+", token := token.strip()):
        raise invalid("INVALID_OPTION", "`token` holds a character that no token has")
    if not tls and not re.fullmatch(r"(localhost|127(\.(25[0-5]|2[0-4]\d|1?\d?\d)){3}|\[::1\]):\d+", address):
        raise invalid("INVALID_OPTION", f"a token would reach {address} in the clear; connect with TLS")
    return token


class Transport:
    def __init__(self, address: str, retries: int, token: str | None, tls: Tls | None) -> None:
        self._address, self._retries = address, retries
        metadata = [("authorization", f"Bearer {_checked(token, address, tls)}")] if token else None
        self._channel = channel = (
            grpc.secure_channel(address, tls.credentials(), _OPTIONS)
            if tls
            # A proxy would see the token, even on its way to loopback.
            else grpc.insecure_channel(address, _OPTIONS + [("grpc.enable_http_proxy", 0)] * bool(token))
        )
        shapes: dict[tuple[bool, bool], Callable[..., Any]] = {
            (False, False): channel.unary_unary,
            (False, True): channel.unary_stream,
            (True, False): channel.stream_unary,
            (True, True): channel.stream_stream,
        }
        self.methods: dict[str, Callable[..., Any]] = {
            method.name: functools.partial(
                shapes[method.client_streaming, method.server_streaming](
                    f"/{service.full_name}/{method.name}",
                    message_factory.GetMessageClass(method.input_type).SerializeToString,
                    message_factory.GetMessageClass(method.output_type).FromString,
                ),
                metadata=metadata,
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
            except grpc.RpcError as failure:
                error = self.translate(failure)
                pause = min(0.1 * 2**retries, 1.0) * random.uniform(0.8, 1.2)
                again = retry and retries < self._retries and time.monotonic() + pause < deadline
                if error.code != "UNAVAILABLE" or not again:
                    raise error from None
            time.sleep(pause)
            retries += 1

    def translate(self, error: Any) -> BetahatError:
        trailers = {key: value for key, value in error.trailing_metadata() or ()}  # noqa: C416
        code, message = error.code().name, error.details() or ""
        # A stopping gRPC server cancels, in these words, the calls that it had not yet begun.
        if "betahat-reason" not in trailers and (code == "UNAVAILABLE" or code == message == "CANCELLED"):
            code = "UNAVAILABLE"
            message = f"cannot reach a betahat server at {self._address}; is `betahat serve` running? ({message})"
        return BetahatError(code, trailers.get("betahat-reason", code), message, trailers.get("x-request-id", ""))
