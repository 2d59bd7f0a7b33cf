"""The commands that fit and predict."""

import json
import sys
from typing import Annotated, Literal

import typer

from betahat.cli import options
from betahat.cli.options import DEFAULT_ADDRESS, Address, File, Force, Json, Reason, Ref, Sheet, Timeout, connect, read
from betahat.cli.output import grid, print_csv, print_json, print_rows, printable
from betahat.cli.progress import progress_bar
from betahat.cli.specification import Specification, spread
from betahat.cli.summary import summary
from betahat.errors import Refusal, quoted
from betahat_client import Job, Method, Prediction
from betahat_client.connection import LONG

app = typer.Typer()


@app.command()
@spread
def fit(
    name: Annotated[str, typer.Argument(help="The model that gets a new version.")],
    spec: Specification,
    bootstrap: Annotated[int, typer.Option(help="Resamples for the coefficients' intervals.")] = 0,
    unit: options.Units = None,
    plausible: Annotated[list[str] | None, typer.Option(help="COLUMN=LOW:HIGH, beyond which a row is refused.")] = None,
    validate: Annotated[
        Literal["cv", "bootstrap"] | None, typer.Option(help="Keep a validation in the report.")
    ] = None,
    resamples: options.Resamples = None,
    promote: Annotated[bool, typer.Option("--promote", help="Make the new version live.")] = False,
    force: Force = False,
    reason: Reason = "",
    request_id: Annotated[str | None, typer.Option(help="The job's id. Repeating it makes no second version.")] = None,
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """Fit a model, store it as a new version and print its summary."""
    with connect(address) as client, progress_bar() as show:
        version = client.fit(
            name,
            **spec.keywords(client),
            bootstrap=bootstrap,
            contract=options.parse_contract(unit, plausible),
            validate=validate,
            resamples=resamples,
            promote=promote,
            force=force,
            reason=reason,
            request_id=request_id,
            on_progress=show,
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
    cost: options.Costs = None,
    digest: Annotated[str | None, typer.Option(help="Refuse a version with any other digest.")] = None,
    unit: options.Units = None,
    contributions: Annotated[bool, typer.Option("--contributions", help="Add each term's part.")] = False,
    sheet: Sheet = None,
    timeout: Timeout = LONG,
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """Predict the rows of a file. Into a pipe or a file, it writes CSV."""
    with connect(address) as client:
        rows = read(file, sheet)
        prediction = client.predict(
            ref,
            rows,
            interval=interval,
            level=level,
            on_invalid=on_invalid,
            costs=options.parse_costs(cost),
            digest=digest,
            units=options.parse_units(unit),
            contributions=contributions,
            timeout=timeout,
        )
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
    with connect(address) as client:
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
    with connect(address) as client:
        _print_job(client.job(job_id), as_json)


@app.command()
def cancel(job_id: str, address: Address = DEFAULT_ADDRESS, as_json: Json = False) -> None:
    """Stop a fit."""
    with connect(address) as client:
        _print_job(client.cancel(job_id), as_json)


def _print_job(job: Job, as_json: bool) -> None:
    detail = job.ref or job.error or job.stage
    print_json(job) if as_json else print(printable(f"{job.state}: {detail}" if detail else job.state))


def _print_parameters(method: Method) -> None:
    print(printable(f"{method.name}: {method.summary}"))
    for name, schema in sorted(method.params_schema.get("properties", {}).items()):
        choices = schema.get("anyOf", [schema])
        values = [str(value) for one in choices for value in one.get("enum", [one.get("type")]) if value != "null"]
        default = "" if schema.get("default") is None else f"  (default: {json.dumps(schema['default'])})"
        print("\n  " + printable(f"{name}: {' | '.join(values)}{default}"))
        print("    " + printable(schema.get("description", "")))
