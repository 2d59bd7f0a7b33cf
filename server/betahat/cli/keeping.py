"""The commands that check a store, back it up and move it."""

from pathlib import Path
from typing import Annotated

import typer

from betahat.cli.operating import Store
from betahat.cli.options import Json
from betahat.cli.output import print_json, printable
from betahat.errors import Refusal
from betahat.registry.location import location_of
from betahat.service.settings import Settings

app = typer.Typer()


@app.command()
def verify(store: Store = str(Settings.store), as_json: Json = False) -> None:
    """Check a store's digests, probe rows and audit trail. It changes nothing."""
    from betahat.service import verification

    findings = list(verification.verify(location_of(store)))
    problems = [finding for finding in findings if finding.problem]
    if as_json:
        print_json([finding._asdict() for finding in findings])
    else:
        for finding in problems:
            print(printable(f"FAILED {finding.kind} {finding.name}: {finding.problem}"))
        print(
            f"{len(findings) - len(problems)} sound, {len(problems)} failed (versions, aliases, data sets, audit trail)"
        )
    raise typer.Exit(1 if problems else 0)


@app.command()
def backup(
    target: Annotated[Path, typer.Argument(help="A new directory, which becomes a store of its own.")],
    store: Store = str(Settings.store),
    as_json: Json = False,
) -> None:
    """Copy a store as it is at one moment. A server may be using it."""
    from betahat.service.backup import back_up

    back_up(location_of(store), target)
    print_json({"backup": str(target)}) if as_json else print(printable(f"backed up {location_of(store)} in {target}"))


@app.command("move-store")
def move_store(
    target: Annotated[str, typer.Argument(help="An empty database, as postgresql://USER@HOST/DATABASE.")],
    store: Store = str(Settings.store),
    as_json: Json = False,
) -> None:
    """Copy a store's directory to PostgreSQL, and check the copy. Stop its server first."""
    from betahat.service.backup import move

    old, new = location_of(store), location_of(target)
    if not isinstance(old, Path) or isinstance(new, Path):
        raise Refusal("INVALID_STORE", "this moves a directory to PostgreSQL; `betahat backup` goes the other way")
    rows = move(old, new)
    moved = "{versions:,} versions, {datasets:,} data sets, {tokens:,} tokens, {audit:,} audit entries".format(**rows)
    print_json(rows) if as_json else print(printable(f"moved to {new}: {moved}. Nothing in {old} was deleted."))
