"""Every change to versions and aliases. Each reaches all of this server's callers before it returns."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import Connection

from betahat import logs
from betahat.errors import Refusal, listed, quoted
from betahat.modeling.compatibility import breaking_changes
from betahat.modeling.manifest import Artifact, FitSpec, Manifest, unpack
from betahat.registry import aliases, evidence, receipts, versions
from betahat.registry.aliases import Alias
from betahat.registry.audit import Author
from betahat.registry.evidence import EvidenceRecord
from betahat.registry.receipts import Receipt
from betahat.registry.versions import VersionRecord
from betahat.service.following import Follower
from betahat.service.gates import Gates, Pass, require_pass
from betahat.service.job import Job
from betahat.service.names import LIVE, check_alias, check_name, check_request_id, fingerprint, parse_version
from betahat.service.serving import Serving, about_version
from betahat.service.store import Store

_EVIDENCE_DESCRIBED = 5
# Moves an alias, and returns where it pointed before and where it points now.
_Move = Callable[[Connection, Pass | None], tuple[Alias | None, Alias]]


class NewVersion(NamedTuple):
    """Where a fit's result goes."""

    model: str
    promote: bool
    force: bool
    author: Author


class Releases:
    def __init__(self, store: Store, follower: Follower, serving: Serving, gates: Gates) -> None:
        self._store, self._database, self._serving, self._gates = store, store.database, serving, gates
        self._follower = follower

    async def describe(self, ref: str) -> tuple[VersionRecord, Manifest, list[EvidenceRecord]]:
        """Needs no plugin, so a version's report stays readable even where it cannot be served."""

        def read() -> tuple[VersionRecord, Manifest, list[EvidenceRecord]]:
            model, number = self._serving.locate(ref)
            with self._database.reading() as connection:
                record, artifact = versions.get(connection, model, number), versions.artifact(connection, model, number)
                runs = evidence.page(connection, model, record.ref, 0, _EVIDENCE_DESCRIBED)
            with about_version(record.ref):
                return record, unpack(artifact), runs

        return await self._store.look(read)

    async def add(self, new: NewVersion, spec: FitSpec, artifact: Artifact, job: Job) -> VersionRecord:
        """The version, its promotion, its receipt and their audit entries commit together or not at all."""

        def work(passed: Pass | None) -> VersionRecord:
            with self._database.writing() as connection:
                # Its twin may have run on another replica.
                if receipt := receipts.replay(connection, job.id, job.body):
                    return versions.get(connection, receipt.model, receipt.number)
                record = versions.add(connection, new.model, spec, artifact, new.author)
                receipts.keep(connection, Receipt(job.id, job.body, record.model, record.number))
                if new.promote:
                    target = Alias(record.model, LIVE, record.number, record.digest)
                    current = aliases.find(connection, new.model, LIVE)
                    _promote(connection, current, target, unpack(artifact), new.force, passed, new.author)
            return record

        record = await self._gates.guard(work, new.author, job)
        if new.promote:
            await self.settle()
        return record

    async def settle(self) -> None:
        """For a retry too, whose first try may have gone to another replica."""
        await self._follower.settle()

    async def promote(
        self, ref: str, alias: str, expected_ref: str, force: bool, author: Author, request_id: str
    ) -> Receipt:
        alias = check_alias(alias)

        def move(connection: Connection, passed: Pass | None) -> tuple[Alias | None, Alias]:
            served = self._serving.load(ref)
            current = aliases.find(connection, served.model, alias)
            target = Alias(served.model, alias, served.number, served.digest)
            _check_expected(target.name, current, expected_ref)
            if current != target:
                _promote(connection, current, target, served.manifest, force, passed, author)
            return current, target

        return await self._move(move, author, request_id, fingerprint("promote", ref, alias, expected_ref, force))

    async def roll_back(self, model: str, alias: str, expected_ref: str, author: Author, request_id: str) -> Receipt:
        """No gate stands in the way back to a version that has held the alias before."""
        model, alias = check_name(model), check_alias(alias)

        def move(connection: Connection, _: Pass | None) -> tuple[Alias | None, Alias]:
            current = aliases.get(connection, model, alias)
            _check_expected(current.name, current, expected_ref)
            target = aliases.roll_back(connection, current, author)
            self._serving.load(target.ref)  # the old version stays unless the earlier one still works
            return current, target

        return await self._move(move, author, request_id, fingerprint("rollback", model, alias, expected_ref))

    async def delete_alias(self, model: str, alias: str, author: Author) -> None:
        model, alias = check_name(model), check_name(alias, "alias")

        await self._store.write(
            lambda connection: aliases.delete(connection, aliases.get(connection, model, alias), author)
        )
        await self.settle()

    async def delete_version(self, ref: str, author: Author) -> None:
        model, number = parse_version(ref)
        await self._follower.erase(lambda connection: versions.delete(connection, model, number, author))

    async def delete_model(self, model: str, force: bool, author: Author) -> None:
        check_name(model)

        def delete(connection: Connection) -> None:
            names = versions.get_model(connection, model).aliases
            if names and not force:
                raise Refusal(
                    "MODEL_IN_USE",
                    f"{quoted(model)} has the alias {listed(names)}, so callers may depend on it; use `force`",
                    "FAILED_PRECONDITION",
                )
            for name in names:
                aliases.delete(connection, aliases.get(connection, model, name), author)
            versions.delete_model(connection, model, author)

        await self._follower.erase(delete)

    async def _move(self, move: _Move, author: Author, request_id: str, body: str) -> Receipt:
        check_request_id(request_id)

        def work(passed: Pass | None) -> Receipt:
            with self._database.writing() as connection:
                if receipt := receipts.replay(connection, request_id, body):
                    return receipt
                before, after = move(connection, passed)
                receipt = Receipt(request_id, body, after.model, after.number, after.alias, before and before.number)
                receipts.keep(connection, receipt)
            logs.event("alias_moved", alias=after.name, before=before and before.ref, after=after.ref)
            return receipt

        receipt = await self._gates.guard(work, author)
        await self.settle()
        return receipt


def _promote(
    connection: Connection,
    current: Alias | None,
    target: Alias,
    manifest: Manifest,
    force: bool,
    passed: Pass | None,
    author: Author,
) -> None:
    breaks = []
    if current:
        # A damaged version answers nobody, so replacing it breaks nobody.
        with contextlib.suppress(Refusal):
            old = unpack(versions.artifact(connection, current.model, current.number))
            breaks = list(breaking_changes(old, manifest))
        if breaks and not force:
            raise Refusal(
                "BREAKING_CHANGE",
                f"callers of {quoted(current.ref)} would break under the new version, so nothing was changed: "
                f"{'; '.join(breaks[:4])}. Use `force`, or another model's name",
                "FAILED_PRECONDITION",
            )
    require_pass(connection, target, passed, author)
    aliases.promote(connection, current, target, author, forced=bool(breaks))


def _check_expected(name: str, current: Alias | None, expected_ref: str) -> None:
    if expected_ref and parse_version(expected_ref) != (current and (current.model, current.number)):
        now = quoted(current.ref) if current else "no version"
        raise Refusal(
            "UNEXPECTED_VERSION", f"{quoted(name)} points to {now}, not {quoted(expected_ref)}", "FAILED_PRECONDITION"
        )
