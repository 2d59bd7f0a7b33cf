"""One job's state, as callers see it."""

import asyncio
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Literal

from betahat.errors import Refusal
from betahat.jobs.messages import Progress
from betahat.modeling.manifest import StoredReport

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Kind = Literal["fit", "path", "validate", "evaluate", "gate", "import"]


class Job:
    def __init__(self, job_id: str, kind: Kind, model: str, estimator: str = "", body: str = "", ref: str = "") -> None:
        self.id, self.kind, self.model, self.estimator = job_id, kind, model, estimator
        self.created = None if ref else datetime.now(UTC)  # a receipt does not keep it
        self.body = body  # the request's fingerprint
        self.ref = ref
        self.state: State = "succeeded" if ref else "queued"
        self.progress = Progress("", None)
        self.report: StoredReport | None = None  # from a job that makes no version
        self.error: Refusal | None = None
        self._changed = asyncio.Event()

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")

    def advance(self, progress: Progress) -> None:
        if not self.ended:
            self._set("running", progress)

    def succeed(self) -> None:
        self._set("succeeded", Progress("", None))

    def fail(self, refusal: Refusal) -> None:
        # A copy, without the traceback that keeps the rows alive.
        self.error = Refusal(*refusal.args)
        self._set("cancelled" if refusal.code == "CANCELLED" else "failed", Progress("", None))

    async def changes(self) -> AsyncIterator[None]:
        """Yields now, and after each change, until the job has ended. A slow reader skips some."""
        while not self.ended:
            changed = self._changed
            yield
            await changed.wait()

    async def end(self) -> None:
        async for _ in self.changes():
            pass

    def _set(self, state: State, progress: Progress) -> None:
        self.state, self.progress = state, progress
        self._changed.set()
        self._changed = asyncio.Event()
