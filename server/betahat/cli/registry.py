"""The commands that look at the registry and change it."""

from pathlib import Path
from typing import Annotated

import typer

from betahat.cli.options import DEFAULT_ADDRESS, Address, File, Force, Json, Reason, Ref, Sheet, connect, read
from betahat.cli.output import local_time, print_json, print_rows
from betahat_client import AliasChange, Dataset

app = typer.Typer()

Alias = Annotated[str, typer.Option(help="The alias to move.")]
VersionFile = Annotated[Path, typer.Argument(help="The exported version, such as risk.betahat.")]
Expected = Annotated[str | None, typer.Option(help="Refuse unless the alias points to this version now.")]


@app.command("list")
def list_(
    name: Annotated[str | None, typer.Argument(help="List this model's versions.")] = None,
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """List the models, or one model's versions."""
    with connect(address) as client:
        if name is None:
            models = client.models()
            rows = [
                {
                    "model": model.name,
                    "versions": model.version_count,
                    "latest": model.latest_version,
                    "aliases": ", ".join(f"{alias}={number}" for alias, number in model.aliases.items()),
                }
                for model in models
            ]
            print_json(models) if as_json else print_rows(rows, "No models yet. Make one with `betahat fit`.")
            return
        versions = client.versions(name)
    rows = [
        {
            "version": version.ref,
            "aliases": ", ".join(version.aliases),
            "created": local_time(version.created),
            "digest": version.digest[:12],
            "estimator": version.estimator,
            "formula": version.formula,
        }
        for version in versions
    ]
    print_json(versions) if as_json else print_rows(rows, "")


@app.command()
def promote(
    ref: Ref,
    alias: Alias = "live",
    expected: Expected = None,
    force: Force = False,
    reason: Reason = "",
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """Point an alias at a version."""
    with connect(address) as client:
        _print_change(client.promote(ref, alias=alias, expected=expected, force=force, reason=reason), as_json)


@app.command()
def rollback(
    name: str,
    alias: Alias = "live",
    expected: Expected = None,
    reason: Reason = "",
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """Undo a model's latest promotion."""
    with connect(address) as client:
        _print_change(client.rollback(name, alias=alias, expected=expected, reason=reason), as_json)


@app.command()
def delete(
    target: Annotated[str, typer.Argument(help="A model (NAME), NAME@NUMBER, NAME@ALIAS, or a data set (@NAME).")],
    force: Force = False,
    reason: Reason = "",
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """Erase a model, a version, an alias or a data set. It cannot be undone."""
    name, at, which = target.partition("@")
    with connect(address) as client:
        if not at:
            client.delete_model(name, force=force, reason=reason)
        elif not name:
            client.delete_dataset(which, reason=reason)
        elif which.isdigit():
            client.delete_version(target, reason=reason)
        else:
            client.delete_alias(name, which, reason=reason)
    print_json({"deleted": target}) if as_json else print(f"deleted {target}")


@app.command()
def upload(
    name: str, file: File, sheet: Sheet = None, address: Address = DEFAULT_ADDRESS, as_json: Json = False
) -> None:
    """Keep a file's rows on the server. `fit` then takes @NAME in place of a file."""
    with connect(address) as client:
        dataset = client.upload(name, read(file, sheet))
    print_json(dataset) if as_json else _print_datasets([dataset])


@app.command()
def datasets(address: Address = DEFAULT_ADDRESS, as_json: Json = False) -> None:
    """List the uploaded data sets."""
    with connect(address) as client:
        found = client.datasets()
    print_json(found) if as_json else _print_datasets(found)


@app.command("export")
def export_version(
    ref: Ref, file: VersionFile, reason: Reason = "", address: Address = DEFAULT_ADDRESS, as_json: Json = False
) -> None:
    """Write a version as one file."""
    with connect(address) as client:
        version = client.export_version(ref, file, reason=reason)
    print_json(version) if as_json else print(f"exported {version.ref}, digest {version.digest}")


@app.command("import")
def import_version(
    name: str,
    file: VersionFile,
    digest: Annotated[str | None, typer.Option(help="Refuse a file with any other digest.")] = None,
    reason: Reason = "",
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """Store an exported file as a model's next version. It is checked first."""
    with connect(address) as client:
        version = client.import_version(name, file, digest=digest, reason=reason)
    print_json(version) if as_json else print(f"imported {version.ref}, digest {version.digest}")


@app.command()
def jobs(
    name: Annotated[str, typer.Argument(help="Only this model's jobs.")] = "",
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """List the fits and other jobs that are queued or running."""
    with connect(address) as client:
        found = client.jobs(name)
    rows = [
        {
            "job": job.id,
            "kind": job.kind,
            "model": job.model,
            "estimator": job.estimator,
            "since": job.created and local_time(job.created),
            "state": job.stage or job.state,
            "done": None if job.fraction is None else f"{job.fraction:.0%}",
        }
        for job in found
    ]
    print_json(found) if as_json else print_rows(rows, "No jobs are in progress.")


def _print_change(change: AliasChange, as_json: bool) -> None:
    before = f", in place of {change.previous_ref}" if change.previous_ref not in (None, change.ref) else ""
    print_json(change) if as_json else print(f"{change.alias} is {change.ref}{before}")


def _print_datasets(found: list[Dataset]) -> None:
    rows = [
        {
            "data set": one.name,
            "rows": one.row_count,
            "columns": one.column_count,
            "created": local_time(one.created),
            "digest": one.digest[:12],
        }
        for one in found
    ]
    print_rows(rows, "No data sets. Keep one with `betahat upload`.")
