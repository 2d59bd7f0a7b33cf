"""The options that the client commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from betahat.errors import Refusal, quoted
from betahat_client import Client, Data, Dataset

DEFAULT_ADDRESS = "127.0.0.1:50051"

Address = Annotated[str, typer.Option(envvar="BETAHAT_ADDRESS", help="The server's gRPC address.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Reason = Annotated[str, typer.Option(help="Why, for the audit trail.")]
Force = Annotated[bool, typer.Option("--force", help="Even where that would break today's callers.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet to read from a workbook.")]
Timeout = Annotated[float, typer.Option(help="Seconds to wait.")]
Ref = Annotated[str, typer.Argument(help="NAME, NAME@NUMBER or NAME@ALIAS.")]
File = Annotated[Path, typer.Argument(help="A CSV, TSV, Parquet or xlsx file.")]
Source = Annotated[str, typer.Argument(help="A CSV, TSV, Parquet or xlsx file, or @NAME for an uploaded data set.")]
Estimator = Annotated[str, typer.Argument(help="See `betahat estimators`.")]
Formula = Annotated[str, typer.Argument(help="Such as 'y ~ age + log(dose)'.")]
Params = Annotated[list[str] | None, typer.Option("--param", "-p", help="KEY=VALUE; repeat it for more.")]
Weights = Annotated[str | None, typer.Option(help="The column of prior weights.")]
Folds = Annotated[str | None, typer.Option(help="A count, or a column of fold labels.")]
Groups = Annotated[str | None, typer.Option(help="A column, such as the patient, whose rows stay together.")]
Loss = Annotated[str | None, typer.Option(help="mse, mae, deviance, misclassification, brier or auc.")]


def source(client: Client, file: str, sheet: str | None) -> Data | Dataset:
    return client.dataset(file[1:]) if file.startswith("@") else read(Path(file), sheet)


def parse_folds(folds: str | None) -> int | str | None:
    return int(folds) if folds and folds.isdecimal() else folds


def read(file: Path, sheet: str | None) -> Data:
    from betahat_client.files import read_table  # Polars is slow to import

    return read_table(file, sheet)


def parse_params(pairs: list[str] | None) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not equals or key in params:
            raise Refusal("INVALID_PARAMETER", f"{quoted(pair)}: give each parameter once, as KEY=VALUE")
        try:
            params[key] = json.loads(text)
        except ValueError:
            params[key] = text
    return params
