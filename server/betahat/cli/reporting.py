"""The commands that describe one version: as text, as plots, and as a model card."""

from pathlib import Path
from typing import Annotated

import typer

from betahat.cli.options import DEFAULT_ADDRESS, Address, Json, Ref, connect
from betahat.cli.output import print_json
from betahat.cli.plots import Plot, draw
from betahat.cli.summary import summary
from betahat.errors import Refusal
from betahat_client import BetahatError

app = typer.Typer()


@app.command()
def show(ref: Ref, plot: Plot = None, address: Address = DEFAULT_ADDRESS, as_json: Json = False) -> None:
    """Print a version's summary."""
    with connect(address) as client:
        version = client.version(ref)
    print_json(version) if as_json else print(summary(version))
    draw(version, plot)


@app.command()
def report(
    ref: Ref,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file; by default NAME@NUMBER.html.")
    ] = None,
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """Write a version's model card. It is one HTML file that needs nothing else, and prints well."""
    from betahat.display import card  # the other commands should not pay for Jinja and SciPy

    with connect(address) as client:
        version = client.version(ref)
        try:
            audit = client.audit(version.ref.partition("@")[0])
        except BetahatError as error:
            if error.code != "PERMISSION_DENIED":
                raise
            audit = None
    file = output or Path(card.file_name(version.ref))
    try:
        file.write_text(card.render(card.Card(version, audit)), "utf-8")
    except OSError as error:
        raise Refusal("INVALID_FILE", f"cannot write {file}: {error.strerror}") from None
    print_json({"ref": version.ref, "file": str(file)}) if as_json else print(f"wrote {file}")
