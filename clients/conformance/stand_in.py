"""A gRPC proxy on loopback in front of the real server. It has TLS, notes what passes, and misbehaves on request."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc


class StandIn(grpc.GenericRpcHandler):
    def __init__(self, target, pem):
        self.tokens, self.request_sizes = [], []
        self.required_token = None
        # Each gets the next reply's bytes and the context, and returns what to send in its place.
        self.faults = []
        self._channel = grpc.insecure_channel(target)
        self._server = grpc.server(ThreadPoolExecutor(8), [self], options=[("grpc.so_reuseport", 0)])
        ca, key, certificate = (Path(pem[name]).read_bytes() for name in ("ca", "server-key", "server"))
        self.plain_port = self._server.add_insecure_port("127.0.0.1:0")
        self.tls_port, self.mutual_port = (
            self._server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, certificate)], *clients))
            for clients in ((), (ca, True))
        )

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()
        self._channel.close()

    def service(self, details):
        # On the wire, every call is a stream both ways.
        return grpc.stream_stream_rpc_method_handler(lambda *call: self._forward(details.method, *call))

    def _forward(self, method, requests, context):
        self.tokens.append(dict(context.invocation_metadata()).get("authorization"))
        if self.required_token and self.tokens[-1] != f"Bearer {self.required_token}":
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "no such token")
        call = self._channel.stream_stream(method)(self._measured(requests))
        context.add_callback(call.cancel)
        try:
            for reply in call:
                yield self.faults.pop(0)(reply, context) if self.faults else reply
        except grpc.RpcError:
            context.abort(call.code(), call.details())

    def _measured(self, requests):
        try:
            for request in requests:
                self.request_sizes.append(len(request))
                yield request
        except grpc.RpcError:
            return  # the client has hung up
