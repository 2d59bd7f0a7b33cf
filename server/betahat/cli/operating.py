"""The commands that run a server."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from betahat import logs
from betahat.api.ports import claim_ports
from betahat.api.processes.supervisor import supervise
from betahat.cli.demo import run_demo
from betahat.registry.location import location_of
from betahat.service.settings import Settings

app = typer.Typer()


def _flag(name: str, help: str, **limits: Any) -> Any:
    return typer.Option(f"--{name.replace('_', '-')}", envvar=f"BETAHAT_{name.upper()}", help=help, **limits)


Store = Annotated[str, _flag("store", "The store: a directory, or postgresql://USER@HOST/DATABASE.")]
Port = Annotated[int, _flag("port", "The gRPC port. 0 picks a free one.", min=0, max=65535)]
HttpPort = Annotated[int, _flag("http_port", "The port of the console, JSON and /metrics.", min=0, max=65535)]


@app.command()
def serve(
    store: Store = str(Settings.store),
    host: Annotated[str, _flag("host", "The address to listen on.")] = Settings.host,
    port: Port = Settings.port,
    http_port: HttpPort = Settings.http_port,
    http_server: Annotated[
        Literal["uvicorn", "envoy"], _flag("http_server", "With `envoy`, the HTTP port also answers gRPC, and faster.")
    ] = Settings.http_server,
    insecure: Annotated[bool, _flag("insecure", "Allow a host other than loopback, unprotected.")] = False,
    auth: Annotated[bool, _flag("auth", "Ask every caller for a token; see `betahat token`.")] = False,
    tls_cert: Annotated[Path | None, _flag("tls_cert", "The certificate chain for both ports, as PEM.")] = None,
    tls_key: Annotated[Path | None, _flag("tls_key", "Its private key.")] = None,
    tls_client_ca: Annotated[Path | None, _flag("tls_client_ca", "Admit only clients that this CA signed.")] = None,
    max_connection_age: Annotated[
        float,
        _flag("max_connection_age", "Seconds until a gRPC client is asked to reconnect. 0 is never.", min=0, max=1e6),
    ] = 0.0,
    processes: Annotated[int, _flag("processes", "Processes that predict.", min=1, max=256)] = Settings.processes,
    max_calls: Annotated[
        int, _flag("max_calls", "Calls in progress in a process, beyond which more are refused.", min=100)
    ] = Settings.max_calls,
    fit_workers: Annotated[int, _flag("fit_workers", "Fits that run at once.", min=1)] = Settings.fit_workers,
    fit_queue: Annotated[int, _flag("fit_queue", "Fits that may wait.", min=0)] = Settings.fit_queue,
    fit_memory: Annotated[
        int, _flag("fit_memory", "MiB for a fit's rows, and again for its work.", min=1)
    ] = Settings.fit_memory,
    fit_timeout: Annotated[float, _flag("fit_timeout", "Seconds for a fit.", min=0.001)] = Settings.fit_timeout,
    dask: Annotated[str, _flag("dask", "The address of a Dask scheduler to run fits on.")] = "",
    model_cache: Annotated[int, _flag("model_cache", "MiB of loaded versions.", min=1)] = Settings.model_cache,
    dataset_cache: Annotated[int, _flag("dataset_cache", "MiB of loaded data sets.", min=1)] = Settings.dataset_cache,
    drain_timeout: Annotated[
        float, _flag("drain_timeout", "Seconds for work to end after SIGTERM.", min=0)
    ] = Settings.drain_timeout,
    log_level: Annotated[
        Literal["info", "warning", "error"], _flag("log_level", "The least grave events to log.")
    ] = "info",
) -> None:
    """Run the server until SIGTERM or Ctrl-C."""
    flags: dict[str, Any] = locals() | {"store": location_of(store)}
    _serve(Settings(**flags))


@app.command()
def demo(store: Store = "betahat-demo", port: Port = Settings.port, http_port: HttpPort = Settings.http_port) -> None:
    """Run the server, fit a real clinical data set, predict from it, and keep serving."""
    _serve(Settings(location_of(store), port=port, http_port=http_port, log_level="warning"), run_demo)


def _serve(settings: Settings, on_ready: Callable[[str, str], None] | None = None) -> None:
    # They may hold the database's password, which no child process needs.
    for name in ("BETAHAT_STORE", "PGPASSWORD"):
        os.environ.pop(name, None)
    with claim_ports(settings) as http_socket:
        logs.configure(settings.log_level)
        if settings.processes > 1 or settings.http_server == "envoy":
            supervise(settings, http_socket)
            return
        # The server's imports take most of a second, which the other commands should not pay.
        from betahat.api import server

        server.run(settings, http_socket, on_ready)
