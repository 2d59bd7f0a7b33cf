"""The commands that check a store's directory and back it up."""

from pathlib import Path
from typing import Annotated

import typer

from betahat.cli.operating import Store, store_of
from betahat.cli.options import Json
from betahat.cli.output import print_json, printable
from betahat.service.settings import Settings

app = typer.Typer()


@app.command()
def verify(store: Store = str(Settings.store), as_json: Json = False) -> None:
    """Check a store's digests and audit trail, and replay every version's probe rows. It changes nothing."""
    from betahat.service import verification

    findings = list(verification.verify(store_of(store)))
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
    """Copy a store as it is at one moment, even while a server uses it."""
    from betahat.service.backup import back_up

    back_up(store_of(store), target)
    print_json({"backup": str(target)}) if as_json else print(printable(f"backed up {store} in {target}"))
