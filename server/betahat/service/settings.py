"""What an operator can set."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from betahat.registry.location import Location


@dataclass(frozen=True)
class Settings:
    """Sizes are in MiB and times in seconds."""

    store: Location = Path("betahat-store")
    host: str = "127.0.0.1"
    port: int = 50051
    http_port: int = 8080
    http_server: Literal["uvicorn", "envoy"] = "uvicorn"
    insecure: bool = False
    auth: bool = False
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    max_connection_age: float = 0.0
    processes: int = 1
    max_calls: int = 1024
    fit_workers: int = 2
    fit_queue: int = 32
    fit_memory: int = 4096
    fit_timeout: float = 3600.0
    dask: str = ""
    model_cache: int = 512
    dataset_cache: int = 1024
    drain_timeout: float = 20.0
    log_level: str = "info"
