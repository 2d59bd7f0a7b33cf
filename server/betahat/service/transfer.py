"""Moves versions out of the store and into it, as files."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterator

from sqlalchemy import Connection

from betahat import limits, logs
from betahat.errors import Refusal, quoted
from betahat.modeling.manifest import Artifact, Manifest, unpack
from betahat.modeling.portable import OPENING_BYTES, file_chunks, invalid_file, split_file, try_out
from betahat.plugin.catalogue import Catalogue
from betahat.registry import audit, receipts, versions
from betahat.registry.audit import Author
from betahat.registry.receipts import Receipt
from betahat.registry.versions import VersionRecord
from betahat.service import access
from betahat.service.intake import Intake, next_chunk
from betahat.service.job import Job
from betahat.service.names import check_name, check_request_id, fingerprint
from betahat.service.runner import Runner
from betahat.service.serving import Serving, about_version
from betahat.service.store import Store


class Transfer:
    def __init__(self, store: Store, catalogue: Catalogue, serving: Serving, intake: Intake, runner: Runner) -> None:
        self._store, self._serving, self._intake, self._runner = store, serving, intake, runner
        self._catalogue = catalogue
        # Each import holds its whole file in memory.
        self._importing = asyncio.Semaphore(2)

    async def export(self, ref: str, author: Author) -> tuple[VersionRecord, Iterator[bytes]]:
        """No byte leaves before its audit entry is safe."""

        def read(connection: Connection) -> tuple[VersionRecord, Artifact]:
            model, number = self._serving.locate(ref)
            record, artifact = versions.get(connection, model, number), versions.artifact(connection, model, number)
            with about_version(record.ref):
                estimator = self._catalogue.estimators.get(unpack(artifact).fitted.estimator)
            if estimator is None or estimator.traits.keeps_rows:
                access.require("admin", f"{quoted(record.ref)} may hold training rows")
            return record, artifact

        record, artifact = await self._store.read(read)
        await self._store.write(audit.record, author, "export", record.model, record.ref, before=record.digest)
        return record, file_chunks(artifact)

    async def import_(
        self,
        model: str,
        chunks: AsyncIterator[bytes],
        expected_digest: str,
        show: Callable[[Manifest], object],
        author: Author,
        request_id: str,
    ) -> VersionRecord:
        """A worker calls `show`, which should do to the manifest whatever describing it to a caller does."""
        model, request_id = check_name(model), check_request_id(request_id)
        with contextlib.ExitStack() as stack:
            self._intake.admit(stack)
            async with self._importing:
                artifact = await _receive(chunks)
                if expected_digest not in ("", artifact.digest):
                    message = f"the file has the digest {artifact.digest}, not the one expected"
                    raise Refusal("DIGEST_MISMATCH", message, "FAILED_PRECONDITION")
                job, work = Job(logs.new_id(), "import", model), functools.partial(try_out, artifact, show)
                try:
                    spec = await self._runner.run(job, work, [])
                except Refusal as refusal:
                    if refusal.reason != "WORKER_DIED":
                        raise
                    raise invalid_file("the worker that tried it died") from None

                def add(connection: Connection) -> VersionRecord:
                    body = fingerprint("import", model, artifact.digest)
                    if receipt := receipts.replay(connection, request_id, body):
                        return versions.get(connection, model, receipt.number)
                    record = versions.add(connection, model, spec, artifact, author, "import")
                    receipts.keep(connection, Receipt(request_id, body, model, record.number))
                    return record

                return await self._store.write(add)


async def _receive(chunks: AsyncIterator[bytes]) -> Artifact:
    received, size = [], -OPENING_BYTES
    try:
        while (chunk := await next_chunk(chunks)) is not None:
            limits.check(size := size + len(chunk), limits.VERSION_BYTES, "bytes in the imported version")
            received.append(chunk)
    except TimeoutError:
        raise Refusal("TIME_LIMIT", "the file stopped arriving", "DEADLINE_EXCEEDED") from None
    return await asyncio.to_thread(lambda: split_file(b"".join(received)))
