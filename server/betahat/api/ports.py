"""Claims the ports before anything slow happens, so that a mistake is reported at once."""

import ipaddress
import socket

from betahat.errors import Refusal
from betahat.service.settings import Settings


def address_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def claim_ports(settings: Settings) -> socket.socket:
    """Returns the HTTP socket. The gRPC port is only tried, since it must not open until the server is ready."""
    try:
        found = socket.getaddrinfo(settings.host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise Refusal("INVALID_HOST", f"--host {settings.host} is not an address: {error}") from None
    family, _, _, _, (host, *_) = min(found)
    if bool(settings.tls_cert) != bool(settings.tls_key) or (settings.tls_client_ca and not settings.tls_cert):
        raise Refusal("INVALID_CERTIFICATE", "TLS needs both --tls-cert and --tls-key")
    protected = settings.tls_cert and (settings.auth or settings.tls_client_ca)
    if not (protected or settings.insecure or ipaddress.ip_address(host).is_loopback):
        raise Refusal(
            "NOT_LOOPBACK",
            f"on {settings.host}, anyone who can reach this machine could read, change and delete its models; "
            "add --tls-cert, --tls-key and --auth, or --insecure behind a proxy that authenticates callers",
        )

    def bind(port: int, flag: str) -> socket.socket:
        claimed = socket.socket(family)
        claimed.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            claimed.bind((host, port))
        except OSError as error:
            claimed.close()
            raise Refusal(
                "PORT_IN_USE",
                f"cannot listen on {address_of(str(host), port)}: {error.strerror}. "
                f"Stop the program that has the port, or choose another with {flag}",
                "UNAVAILABLE",
            ) from None
        return claimed

    bind(settings.port, "--port").close()
    http = bind(settings.http_port, "--http-port")
    if settings.http_server == "envoy":
        with http:  # Envoy takes no socket, and binds one of its own
            return reserve_port(http, http.getsockname()[1], settings.processes > 1)
    http.listen()
    return http


def reserve_port(beside: socket.socket, port: int, is_shared: bool) -> socket.socket:
    """Holds a port for a server's own processes, even while none of them listens."""
    reserved = socket.socket(beside.family)
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, is_shared)
    try:
        reserved.bind((beside.getsockname()[0], port))
    except OSError as error:
        raise Refusal("PORT_IN_USE", f"cannot listen on the port {port}: {error.strerror}", "UNAVAILABLE") from None
    # It would let another server in, and processes that share the port do not need it.
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, not is_shared)
    return reserved
