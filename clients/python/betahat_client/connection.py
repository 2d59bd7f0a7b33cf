"""What all of the client's calls share."""

from collections.abc import Iterator
from typing import Any, Self

from betahat_client.arguments import naming_wrong_types
from betahat_client.transport import Tls, Transport
from betahat_wire.v1 import registry_pb2 as registry

# The default deadlines, in seconds.
SHORT, LONG = 30.0, 3600.0


@naming_wrong_types
class Connection:
    def __init__(
        self, address: str = "127.0.0.1:50051", *, token: str | None = None, tls: Tls | None = None, retries: int = 6
    ) -> None:
        self._transport = Transport(address, retries, token, tls)
        self._call, self._methods = self._transport.call, self._transport.methods

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def _pages(self, method: str, timeout: float | None, **fields: str | bool) -> Iterator[Any]:
        request = getattr(registry, f"{method}Request")(page_size=1000, **fields)
        while True:
            yield (page := self._call(method, request, timeout))
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token
