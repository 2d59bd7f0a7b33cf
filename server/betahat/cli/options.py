"""The options that the client commands share."""

from pathlib import Path
from typing import Annotated

import typer

from betahat_client import Data

DEFAULT_ADDRESS = "127.0.0.1:50051"

Address = Annotated[str, typer.Option(envvar="BETAHAT_ADDRESS", help="The server's gRPC address.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Reason = Annotated[str, typer.Option(help="Why, for the audit trail.")]
Force = Annotated[bool, typer.Option("--force", help="Even where that would break today's callers.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet to read from a workbook.")]
Timeout = Annotated[float, typer.Option(help="Seconds to wait.")]
Ref = Annotated[str, typer.Argument(help="NAME, NAME@NUMBER or NAME@ALIAS.")]
File = Annotated[Path, typer.Argument(help="A CSV, TSV, Parquet or xlsx file.")]


def read(file: Path, sheet: str | None) -> Data:
    from betahat_client.files import read_table  # Polars is slow to import

    return read_table(file, sheet)
