"""The commands that set gates and show what they found."""

from typing import Annotated

import typer

from betahat.cli.options import DEFAULT_ADDRESS, Address, Costs, Json, Reason, connect, parse_costs
from betahat.cli.output import local_time, number, print_json, print_rows, printable
from betahat_client import Evidence, Gate

app = typer.Typer()
_gate = typer.Typer(no_args_is_help=True, help="Set, show or remove the criteria for a model's promotions.")
app.add_typer(_gate, name="gate")


@_gate.command("set")
def set_(
    name: str,
    dataset: Annotated[str, typer.Argument(help="The uploaded test set, as @NAME.")],
    criteria: Annotated[list[str], typer.Argument(help="Such as 'auc.lower >= 0.75' or 'rmse <= live + 0.5'.")],
    aliases: Annotated[
        list[str] | None, typer.Option("--alias", help="One to guard in place of live; repeat it.")
    ] = None,
    response: Annotated[str | None, typer.Option(help="The response that a version must have.")] = None,
    event: Annotated[str | None, typer.Option(help="The event that a version must have.")] = None,
    weights: Annotated[str | None, typer.Option(help="The test set's column of weights.")] = None,
    costs: Costs = None,
    reason: Reason = "",
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """Set or replace a model's gate."""
    with connect(address) as client:
        gate = client.set_gate(
            name,
            dataset.removeprefix("@"),
            criteria,
            aliases=aliases or [],
            response=response,
            event=event,
            weights=weights,
            costs=parse_costs(costs),
            reason=reason,
        )
    print_json(gate) if as_json else _print_gate(name, gate)


@_gate.command()
def show(name: str, address: Address = DEFAULT_ADDRESS, as_json: Json = False) -> None:
    """Print a model's gate."""
    with connect(address) as client:
        gate = client.gate(name)
    print_json(gate) if as_json else _print_gate(name, gate)


@_gate.command()
def delete(name: str, reason: Reason = "", address: Address = DEFAULT_ADDRESS, as_json: Json = False) -> None:
    """Remove a model's gate. Its evidence is kept."""
    with connect(address) as client:
        client.delete_gate(name, reason=reason)
    print_json({"deleted": name}) if as_json else print(f"deleted the gate of {name}")


@app.command()
def evidence(
    ref: Annotated[str, typer.Argument(help="NAME@NUMBER, NAME@ALIAS, or NAME for every version.")],
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """Print what a model's gate found, newest first."""
    with connect(address) as client:
        runs = client.evidence(ref)
    if as_json:
        print_json(runs)
    elif not runs:
        print("No gate has run.")
    else:
        for run in runs:
            _print_run(run)


def _print_gate(name: str, gate: Gate) -> None:
    guarded = ", ".join(f"{name}@{alias}" for alias in gate.aliases)
    print(f"{guarded} must show, on @{gate.dataset} ({gate.dataset_digest[:12]}):")
    options = [
        f"{option}: {value}" for option in ("response", "event", "weights", "costs") if (value := vars(gate)[option])
    ]
    for line in gate.criteria + options:
        print(f"  {printable(line)}")


def _print_run(run: Evidence) -> None:
    judged, verdict = run.ref or f"a fit ({run.digest[:12]})", "passed" if run.passed else "FAILED"
    against = f", against {run.live_ref}" if run.live_ref else ""
    print(f"{local_time(run.time)}: {judged} {verdict} for {run.alias}, on @{run.gate.dataset}{against}")
    rows = [
        {
            "criterion": one.criterion,
            "value": number(one.value),
            "bound": number(one.bound),
            "met": "yes" if one.passed else "NO",
        }
        for one in run.checks
    ]
    print_rows(rows, printable(run.problem or ""))
    print(*map(printable, run.notes), "", sep="\n")
