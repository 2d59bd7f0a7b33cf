"""The commands that fit and predict."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from betahat.cli.options import DEFAULT_ADDRESS, Address, File, Force, Json, Reason, Ref, Sheet, Timeout, read
from betahat.cli.output import grid, print_csv, print_json, print_rows, printable
from betahat.cli.summary import summary
from betahat.errors import Refusal, quoted
from betahat_client import Client, Job, Method, Prediction
from betahat_client.client import LONG

app = typer.Typer()


@app.command()
def fit(
    name: Annotated[str, typer.Argument(help="The model that gets a new version.")],
    estimator: Annotated[str, typer.Argument(help="See `betahat estimators`.")],
    file: Annotated[str, typer.Argument(help="A CSV, TSV, Parquet or xlsx file, or @NAME for an uploaded data set.")],
    formula: Annotated[str, typer.Argument(help="Such as 'y ~ age + log(dose)'.")],
    param: Annotated[list[str] | None, typer.Option("--param", "-p", help="KEY=VALUE; repeat it for more.")] = None,
    weights: Annotated[str | None, typer.Option(help="The column of prior weights.")] = None,
    seed: int = 0,
    promote: Annotated[bool, typer.Option("--promote", help="Make the new version live.")] = False,
    force: Force = False,
    reason: Reason = "",
    request_id: Annotated[str | None, typer.Option(help="The job's id. Repeating it makes no second version.")] = None,
    sheet: Sheet = None,
    timeout: Timeout = LONG,
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """Fit a model, store it as a new version and print its summary."""
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    bar = progress.Progress(
        *columns, console=console.Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    )
    with Client(address) as client, bar:
        task = bar.add_task("reading", total=None)

        def show(job: Job) -> None:
            total = None if job.fraction is None else 1.0
            bar.update(task, description=printable(job.stage or job.state), total=total, completed=job.fraction)

        version = client.fit(
            name,
            estimator,
            client.dataset(file[1:]) if file.startswith("@") else read(Path(file), sheet),
            formula,
            params=_params(param or []),
            weights=weights,
            seed=seed,
            promote=promote,
            force=force,
            reason=reason,
            request_id=request_id,
            on_progress=show,
            timeout=timeout,
        )
    print_json(version) if as_json else print(summary(version))


@app.command()
def predict(
    ref: Ref,
    file: File,
    interval: Literal["confidence", "prediction"] | None = None,
    level: Annotated[float, typer.Option(help="The interval's coverage.")] = 0.95,
    on_invalid: Annotated[
        Literal["fail", "skip"], typer.Option(help="With skip, a bad row is refused and the rest are served.")
    ] = "fail",
    sheet: Sheet = None,
    timeout: Timeout = LONG,
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """Predict the rows of a file. Into a pipe or a file, it writes CSV."""
    with Client(address) as client:
        rows = read(file, sheet)
        prediction = client.predict(ref, rows, interval=interval, level=level, on_invalid=on_invalid, timeout=timeout)
    if as_json:
        print_json(vars(prediction) | {"predictions": prediction})
    elif sys.stdout.isatty():
        print(describe_prediction(prediction))
    else:
        print_csv(prediction)
        print(f"predicted by {prediction.ref}, digest {prediction.digest}", file=sys.stderr)


def describe_prediction(prediction: Prediction) -> str:
    event = f"; mean is the probability of {printable(prediction.event)}" if prediction.event else ""
    table = grid({name: values.tolist() for name, values in prediction.items()})
    return f"{prediction.ref}  digest {prediction.digest[:12]}{event}\n{table}"


@app.command()
def estimators(
    name: Annotated[str | None, typer.Argument(help="Show this one's parameters.")] = None,
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """List the estimators, and the functions that formulas may use."""
    with Client(address) as client:
        groups = {"estimators": client.estimators(), "transforms": client.transforms()}
    if name is not None:
        method = next((one for group in groups.values() for one in group if one.name == name), None)
        if method is None:
            raise Refusal("UNKNOWN_ESTIMATOR", f"there is no estimator {quoted(name)}", "NOT_FOUND")
        print_json(method) if as_json else _print_parameters(method)
    elif as_json:
        print_json(groups)
    else:
        for heading, group in zip(("estimator", "function"), groups.values(), strict=True):
            print_rows([{heading: one.name, "summary": one.summary, "from": one.provider} for one in group], "")
            print()


@app.command()
def job(job_id: str, address: Address = DEFAULT_ADDRESS, as_json: Json = False) -> None:
    """Show the state of a fit."""
    with Client(address) as client:
        _print_job(client.job(job_id), as_json)


@app.command()
def cancel(job_id: str, address: Address = DEFAULT_ADDRESS, as_json: Json = False) -> None:
    """Stop a fit."""
    with Client(address) as client:
        _print_job(client.cancel(job_id), as_json)


def _print_job(job: Job, as_json: bool) -> None:
    detail = job.ref or job.error or job.stage
    print_json(job) if as_json else print(printable(f"{job.state}: {detail}" if detail else job.state))


def _print_parameters(method: Method) -> None:
    print(printable(f"{method.name}: {method.summary}"))
    for name, schema in sorted(method.params_schema.get("properties", {}).items()):
        options = schema.get("anyOf", [schema])
        values = [str(value) for one in options for value in one.get("enum", [one.get("type")]) if value != "null"]
        default = "" if schema.get("default") is None else f"  (default: {json.dumps(schema['default'])})"
        print("\n  " + printable(f"{name}: {' | '.join(values)}{default}"))
        print("    " + printable(schema.get("description", "")))


def _params(pairs: list[str]) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals or key in params:
            raise Refusal("INVALID_PARAMETER", f"{quoted(pair)}: give each parameter once, as KEY=VALUE")
        try:
            params[key] = json.loads(text)
        except ValueError:
            params[key] = text
    return params
