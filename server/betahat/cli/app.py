"""Gathers the commands, and reports their errors."""

import sys
from typing import Annotated

import typer

from betahat.cli import auditing, gating, judging, keeping, modeling, operating, registry, reporting, tokens
from betahat.cli.output import printable
from betahat.errors import Refusal
from betahat_client import BetahatError

# A traceback's local variables could show patients' values.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for commands in (operating, modeling, judging, reporting, registry, gating, auditing, keeping):
    app.add_typer(commands.app)
app.add_typer(tokens.app, name="token")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib import metadata  # slow to import

        print(f"betahat {metadata.version('betahat')}")
        raise typer.Exit


@app.callback()
def _root(version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True)] = False) -> None:
    """Fit, version and serve classical statistical models."""


def run() -> None:
    try:
        app(prog_name="betahat")
    except (BetahatError, Refusal) as error:
        sys.exit(f"error: {printable(error.message)} [{error.reason}]")
    except UnicodeEncodeError as error:
        sys.exit(f"error: {error.object[:80]!a} is not valid text in {error.encoding}")
