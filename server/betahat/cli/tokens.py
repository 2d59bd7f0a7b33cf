"""The commands that make and revoke tokens. They work on the store itself, so no credential has to come first."""

import contextlib
import getpass
import socket
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from betahat.cli.operating import Store
from betahat.cli.options import Json, Reason
from betahat.cli.output import print_json, print_rows
from betahat.registry.location import location_of
from betahat.service.names import check_name
from betahat.service.roles import Role
from betahat.service.settings import Settings

if TYPE_CHECKING:  # SQLAlchemy is slow to import
    from sqlalchemy import Connection

    from betahat.registry.audit import Author

app = typer.Typer(help="Make, list and revoke the tokens that `serve --auth` asks for.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Whose it is, for the audit trail.")],
    role: Annotated[list[Role], typer.Option(help="Repeat it for more.")],
    model: Annotated[
        list[str] | None, typer.Option(help="Only for this model, or data set as @NAME; repeat it.")
    ] = None,
    reason: Reason = "",
    store: Store = str(Settings.store),
) -> None:
    """Print a new token. It is shown only this once."""
    from betahat.registry import tokens

    check_name(name, "token")
    for one in model or ():
        check_name(one.removeprefix("@"))
    with _writing(store, may_be_new=True) as connection:
        secret = tokens.create(connection, name, role, model or (), _author(reason))
    print(secret)
    print(f"Keep it safe. A server on {location_of(store)} asks for tokens only with --auth.", file=sys.stderr)


@app.command()
def revoke(name: str, reason: Reason = "", store: Store = str(Settings.store)) -> None:
    """End a token. Running servers refuse it within a second."""
    from betahat.registry import tokens

    with _writing(store) as connection:
        tokens.revoke(connection, name, _author(reason))
    print(f"revoked {name}")


@app.command("list")
def list_(store: Store = str(Settings.store), as_json: Json = False) -> None:
    """List the tokens, revoked ones too."""
    from betahat.registry import tokens

    with _writing(store) as connection:
        found = tokens.every(connection)
    rows = [
        {
            "name": one.name,
            "roles": sorted(one.roles),
            "models": sorted(one.models),
            "created": one.created,
            "revoked": one.revoked,
        }
        for one in found
    ]
    brief = [
        {"token": one.name, "grant": one.grant, "state": "revoked" if one.revoked else "in force"} for one in found
    ]
    print_json(rows) if as_json else print_rows(brief, "No tokens. Make one with `betahat token create`.")


@contextlib.contextmanager
def _writing(store: str, may_be_new: bool = False) -> Iterator["Connection"]:
    from betahat.registry.database import Database

    location = location_of(store)
    if not may_be_new:
        # Or a mistyped store would be made, and found to have no tokens.
        Database.for_reading(location).close()
    with contextlib.closing(Database.for_changing(location)) as database, database.writing() as connection:
        yield connection


def _author(reason: str) -> "Author":
    from betahat.registry.audit import Author

    return Author(f"{getpass.getuser()} on {socket.gethostname()}", reason, "")
