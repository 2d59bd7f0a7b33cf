"""The certificates of both ports, read again whenever their files change."""

import asyncio
import logging
import ssl
from collections.abc import Callable

import grpc

from betahat import logs
from betahat.errors import Refusal
from betahat.service.settings import Settings

_REFRESH_SECONDS = 1.0


class Certificates:
    def __init__(self, settings: Settings) -> None:
        self._paths = settings.tls_cert, settings.tls_key, settings.tls_client_ca
        self.on_reload: Callable[[], object] = lambda: None
        try:
            self._load()
        except (OSError, ValueError) as error:
            message = f"--tls-cert, --tls-key and --tls-client-ca must be PEM files, the key unencrypted: {error}"
            raise Refusal("INVALID_CERTIFICATE", message) from None

    def for_grpc(self) -> grpc.ServerCredentials:
        self._handed = self._grpc

        def fetch() -> grpc.ServerCertificateConfiguration | None:
            before, self._handed = self._handed, self._grpc
            return None if before is self._handed else self._handed

        mutual = bool(self._paths[2])
        return grpc.dynamic_ssl_server_credentials(self._grpc, fetch, mutual)  # type: ignore[arg-type]

    def for_http(self) -> ssl.SSLContext:
        # OpenSSL calls it at every handshake, whether or not the client names a server.
        self._http.sni_callback = lambda connection, *_: setattr(connection, "context", self._http)
        return self._http

    async def keep_fresh(self) -> None:
        """Files that do not fit together, as in the middle of a renewal, leave the last good ones in use."""
        failing = False
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            try:
                if await asyncio.to_thread(self._read) != self._contents:
                    await asyncio.to_thread(self._load)
                    self.on_reload()
                    logs.event("certificates_reloaded")
                failing = False
            except (OSError, ValueError) as error:
                if not failing:
                    logs.event("certificates_refused", logging.ERROR, why=str(error))
                failing = True

    def _read(self) -> list[bytes]:
        return [path.read_bytes() if path else b"" for path in self._paths]

    def _load(self) -> None:
        certificate, key, authority = contents = self._read()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # A resumed session would outlive the authority that admitted it.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        context.load_cert_chain(self._paths[0] or "", self._paths[1], password="")
        if self._paths[2]:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(self._paths[2])
        if self._read() != contents:
            raise ValueError("the files changed while they were read")
        self._grpc = grpc.ssl_server_certificate_configuration([(key, certificate)], authority or None)
        self._http, self._contents = context, contents
