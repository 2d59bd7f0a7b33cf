"""The command that lists, exports and checks the audit trail."""

import json
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from betahat.cli.options import DEFAULT_ADDRESS, Address, Json, connect
from betahat.cli.output import local_time, print_json, print_rows
from betahat.errors import Refusal
from betahat.registry import chain
from betahat.registry.location import location_of
from betahat.service.names import check_hash
from betahat_client import AuditCheck, AuditEntry
from betahat_client.disk import read_file

app = typer.Typer()


@app.command()
def audit(
    name: Annotated[str, typer.Argument(help="Only this model's changes.")] = "",
    export: Annotated[Path | None, typer.Option(help="Write the whole trail to this file, as JSON lines.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Check the server's hash chain.")] = False,
    store: Annotated[str | None, typer.Option(help="With --verify: check this store instead.")] = None,
    file: Annotated[Path | None, typer.Option(help="With --verify: check this export instead.")] = None,
    head: Annotated[str | None, typer.Option(help="With --verify: a head noted earlier, which must be there.")] = None,
    address: Address = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """List, export or check the changes made to the store. The oldest come first."""
    if bool(name) + bool(export) + verify > 1:
        raise Refusal("INVALID_OPTION", "give only one of a model's name, --export and --verify")
    if (store and file) or (not verify and (store or file or head is not None)):
        raise Refusal("INVALID_OPTION", "--head, and either --store or --file, go with --verify")
    if head == "":
        raise Refusal("INVALID_OPTION", "--head is empty")
    if verify:
        check = _check(store, file, check_hash(head or ""), address)
        verdict = (
            f"FAILED: {check.problem}" if check.problem else f"{check.entry_count:,} entries sound, head {check.head}"
        )
        print_json(check) if as_json else print(verdict)
        raise typer.Exit(0 if check.sound else 1)
    with connect(address) as client:
        entries = client.export_audit(export) if export else client.audit(name)
    if export:
        written = {"entry_count": len(entries), "head": entries[-1].hash if entries else chain.START}
        print_json(written) if as_json else print("exported {entry_count:,} entries, head {head}".format(**written))
    else:
        print_json(entries) if as_json else print_rows(list(map(_row, entries)), "No changes are recorded.")


def _check(store: str | None, file: Path | None, head: str, address: str) -> AuditCheck:
    if store:
        from betahat.service.verification import verify_trail

        found = verify_trail(location_of(store), head)
    elif file:
        found = chain.check(_exported_entries(read_file(file)), head)
    else:
        with connect(address) as client:
            return client.verify_audit(head=head)
    return AuditCheck(not found.problem, found.entry_count, found.head, found.problem or None)


def _exported_entries(content: bytes) -> Iterator[chain.AuditEntry]:
    for line in content.splitlines():
        # As pairs, so that a key given twice cannot show a reader one value and the check another.
        pairs = json.loads(line, object_pairs_hook=list)
        if sorted(key for key, _ in pairs) != sorted(chain.AuditEntry._fields):
            raise ValueError("not an entry")
        entry = chain.AuditEntry(**dict(pairs))
        yield entry._replace(time=datetime.fromisoformat(dict(pairs)["time"]))


def _row(entry: AuditEntry) -> dict[str, str]:
    return {
        "time": local_time(entry.time),
        "action": entry.action,
        "subject": entry.subject,
        "before": _brief(entry, entry.before),
        "after": _brief(entry, entry.after),
        "actor": entry.actor,
        "reason": entry.reason,
    }


def _brief(entry: AuditEntry, state: str) -> str:
    if state and entry.action in ("set_gate", "delete_gate"):
        gate = json.loads(state)
        return f"{', '.join(gate['criteria'])} on @{gate['dataset']}"
    return state[:12] if re.fullmatch(r"[0-9a-f]{64}", state) else state
