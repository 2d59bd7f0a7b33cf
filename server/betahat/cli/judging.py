"""The commands that judge models: along a grid, on their own rows, and on new rows."""

from typing import Annotated, Literal

import typer

from betahat.cli import options
from betahat.cli.options import DEFAULT_ADDRESS, Address, Json, Ref, Sheet, Timeout, connect
from betahat.cli.output import print_json
from betahat.cli.plots import Plot, draw
from betahat.cli.progress import progress_bar
from betahat.cli.specification import Specification, spread
from betahat.cli.summary import report_summary
from betahat_client.connection import LONG

app = typer.Typer()


@app.command()
@spread
def path(
    spec: Specification,
    over: Annotated[str | None, typer.Option(help="The parameter to sweep.")] = None,
    grid: Annotated[list[float] | None, typer.Option(help="A value to try; repeat it for more.")] = None,
    test: Annotated[str | None, typer.Option(help="A file, or @NAME, of rows for test_loss.")] = None,
    cost: options.Costs = None,
    plot: Plot = None,
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """Report the loss along a grid of one parameter. It stores nothing."""
    with connect(address) as client, progress_bar() as show:
        report = client.path(
            **spec.keywords(client),
            over=over,
            grid=grid or None,
            test=None if test is None else options.source(client, test, None),
            costs=options.parse_costs(cost),
            on_progress=show,
        )
    print_json(report) if as_json else print(report_summary(report, ["path"]))
    draw(report, plot)


@app.command()
@spread
def validate(
    spec: Specification,
    method: Annotated[Literal["cv", "bootstrap"], typer.Option(help="Nested folds, or the optimism bootstrap.")] = "cv",
    resamples: options.Resamples = None,
    plot: Plot = None,
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """Estimate how well a fit will predict new rows. It repeats all of the fit, and stores nothing."""
    with connect(address) as client, progress_bar() as show:
        report = client.validate(**spec.keywords(client), method=method, resamples=resamples, on_progress=show)
    print_json(report) if as_json else print(report_summary(report, ["validation"]))
    draw(report, plot)


@app.command()
def evaluate(
    ref: Ref,
    file: options.Source,
    by: Annotated[str | None, typer.Option(help="A column of subgroups.")] = None,
    cost: options.Costs = None,
    plot: Plot = None,
    sheet: Sheet = None,
    timeout: Timeout = LONG,
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """Judge a version on rows whose responses are known."""
    with connect(address) as client:
        rows = options.source(client, file, sheet)
        report = client.evaluate(ref, rows, by=by, costs=options.parse_costs(cost), timeout=timeout)
    shown = ["intervals", "confusion", "subgroups"]
    print_json(report) if as_json else print(f"{report.ref}\n\n{report_summary(report, shown)}")
    draw(report, plot)
