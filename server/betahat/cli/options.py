"""The options that the client commands share."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from betahat.errors import Refusal, quoted
from betahat_client import Client, Data, Dataset, Tls

DEFAULT_ADDRESS = "127.0.0.1:50051"

Address = Annotated[
    str, typer.Option(envvar="BETAHAT_ADDRESS", help="The server's gRPC address, as HOST:PORT or tls://HOST:PORT.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Reason = Annotated[str, typer.Option(help="Why, for the audit trail.")]
Force = Annotated[bool, typer.Option("--force", help="Even where that would break today's callers.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet to read from a workbook.")]
Timeout = Annotated[float, typer.Option(help="Seconds to wait.")]
Ref = Annotated[str, typer.Argument(help="NAME, NAME@NUMBER or NAME@ALIAS.")]
File = Annotated[Path, typer.Argument(help="A CSV, TSV, Parquet or xlsx file.")]
Source = Annotated[str, typer.Argument(help="A CSV, TSV, Parquet or xlsx file, or @NAME for an uploaded data set.")]
Costs = Annotated[list[str] | None, typer.Option("--cost", help="TRUE:PREDICTED=COST; repeat it for more.")]
Units = Annotated[list[str] | None, typer.Option("--unit", help="COLUMN=UNIT; repeat it for more.")]
Resamples = Annotated[int | None, typer.Option(help="Outer folds (10) or resamples (200) to validate with.")]


def connect(address: str) -> Client:
    """Credentials come from the environment, where other users of the machine cannot see them."""
    files = [os.environ.get(f"BETAHAT_{name}") for name in ("CA", "CLIENT_CERT", "CLIENT_KEY")]
    tls = Tls(*files) if any(files) or address.startswith("tls://") else None
    return Client(address.removeprefix("tls://"), token=os.environ.get("BETAHAT_TOKEN"), tls=tls)


def source(client: Client, file: str, sheet: str | None) -> Data | Dataset:
    return client.dataset(file[1:]) if file.startswith("@") else read(Path(file), sheet)


def read(file: Path, sheet: str | None) -> Data:
    from betahat_client.files import read_table  # Polars is slow to import

    return read_table(file, sheet)


def parse_pairs(pairs: list[str] | None, form: str, reason: str = "INVALID_OPTION") -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not equals or key in found:
            raise Refusal(reason, f"{quoted(pair)}: give each once, as {form}")
        found[key] = text
    return found


def parse_params(pairs: list[str] | None) -> dict[str, Any]:
    params: dict[str, Any] = parse_pairs(pairs, "KEY=VALUE", "INVALID_PARAMETER")
    for key, text in params.items():
        with contextlib.suppress(ValueError):
            params[key] = json.loads(text)
    return params


def parse_costs(pairs: list[str] | None) -> dict[str, dict[str, float]]:
    costs: dict[str, dict[str, float]] = {}
    for pair, cost in parse_pairs(pairs, form := "TRUE:PREDICTED=COST").items():
        with _written_as(form, f"{pair}={cost}"):
            truth, predicted = pair.split(":")
            costs.setdefault(truth, {})[predicted] = float(cost)
    return costs


def parse_contract(units: list[str] | None, ranges: list[str] | None) -> dict[str, dict[str, Any]]:
    contract: dict[str, dict[str, Any]] = {name: {"unit": one} for name, one in parse_units(units).items()}
    for name, span in parse_pairs(ranges, form := "COLUMN=LOW:HIGH").items():
        with _written_as(form, f"{name}={span}"):
            ends = zip(("minimum", "maximum"), span.split(":"), strict=True)
            contract.setdefault(name, {}).update({end: float(text) for end, text in ends if text})
    return contract


def parse_units(units: list[str] | None) -> dict[str, str]:
    return parse_pairs(units, "COLUMN=UNIT")


@contextlib.contextmanager
def _written_as(form: str, text: str) -> Iterator[None]:
    try:
        yield
    except ValueError:
        raise Refusal("INVALID_OPTION", f"{quoted(text)} is not of the form {form}") from None
