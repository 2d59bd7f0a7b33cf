"""Sets gates, and holds promotions to them."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection

from betahat import limits, logs
from betahat.errors import Refusal, quoted
from betahat.modeling.gate import Criterion, Evidence, Gate
from betahat.modeling.trial import Trial, run_trial
from betahat.registry import aliases, datasets, evidence, gates, versions
from betahat.registry.aliases import Alias
from betahat.registry.audit import Author
from betahat.service import access
from betahat.service.datasets import Datasets
from betahat.service.intake import Intake
from betahat.service.job import Job
from betahat.service.names import LIVE, check_alias, check_name
from betahat.service.runner import Runner
from betahat.service.store import Store

T = TypeVar("T")
_MOST_TRIALS = 3


class Pass(NamedTuple):
    trial: Trial
    evidence: Evidence


class _Untried(Exception):
    """Undoes a promotion's transaction, so that its trial can run outside it."""

    def __init__(self, trial: Trial, target: Alias, estimator: str) -> None:
        self.trial, self.target, self.estimator = trial, target, estimator


def require_pass(connection: Connection, target: Alias, passed: Pass | None, author: Author) -> None:
    """Within a promotion's transaction and `Gates.guard`. A pass counts only for things as they stand now."""
    gate = gates.find(connection, target.model)
    if gate is None or target.alias not in gate.aliases:
        return
    live = None
    if gate.has_margin:
        live = aliases.find(connection, target.model, target.alias) or aliases.find(connection, target.model, LIVE)
    trial = Trial(
        gate,
        target.alias,
        versions.artifact(connection, target.model, target.number),
        live.ref if live else "",
        versions.artifact(connection, live.model, live.number) if live else None,
    )
    if passed is None or passed.trial != trial:
        raise _Untried(trial, target, versions.get(connection, target.model, target.number).estimator)
    evidence.add(connection, target.model, target.ref, passed.evidence, author)


class Gates:
    def __init__(self, store: Store, datasets: Datasets, intake: Intake, runner: Runner) -> None:
        self._store, self._datasets, self._intake, self._runner = store, datasets, intake, runner

    async def get(self, model: str) -> Gate:
        return await self._store.read(gates.get, check_name(model))

    async def put(self, model: str, asked: Gate, author: Author) -> Gate:
        """Pins the test set's digest, which must be the one asked for, if any was."""
        model, asked = check_name(model), _checked(asked)
        access.require_name(f"@{asked.dataset}")

        def put(connection: Connection) -> Gate:
            digest = datasets.get(connection, asked.dataset).digest
            if asked.dataset_digest not in ("", digest):
                message = f"the data set {quoted(asked.dataset)} has the digest {digest}, not the one expected"
                raise Refusal("DIGEST_MISMATCH", message, "FAILED_PRECONDITION")
            gate = dataclasses.replace(asked, dataset_digest=digest)
            gates.put(connection, model, gate, author)
            return gate

        return await self._store.write(put)

    async def delete(self, model: str, author: Author) -> None:
        await self._store.write(gates.delete, check_name(model), author)

    async def guard(self, change: Callable[[Pass | None], T], author: Author, fit: Job | None = None) -> T:
        """Makes a change that calls `require_pass`, with a trial first if it needs one. A fit's is part of its job."""
        passed, trials = None, 0
        while True:
            try:
                return await self._store.change(functools.partial(change, passed))
            except _Untried as untried:
                if (trials := trials + 1) > _MOST_TRIALS:
                    raise _overtaken(untried.target) from None
                wanted = untried.with_traceback(None)
            passed = await self._try(wanted, author, fit)

    async def _try(self, wanted: _Untried, author: Author, fit: Job | None) -> Pass:
        trial, target = wanted.trial, wanted.target
        rows, work = await self._datasets.open(trial.gate.dataset), functools.partial(run_trial, trial)
        if rows.digest != trial.gate.dataset_digest:
            raise _overtaken(target)
        if fit:
            found = await self._runner.in_worker(fit, work, [rows])
        else:
            with contextlib.ExitStack() as stack:
                self._intake.admit(stack)
                job = Job(logs.new_id(), "gate", target.model, wanted.estimator)
                found = await self._runner.run(job, work, [rows])
        if found.passed:
            return Pass(trial, found)
        await self._store.write(evidence.add, target.model, "" if fit else target.ref, found, author)
        what, outcome = ("the new version", "stored") if fit else (quoted(target.ref), "promoted")
        message = f"{what} failed the gate of {quoted(target.name)}, so it was not {outcome}: {found.shortfall}"
        raise Refusal("GATE_FAILED", message, "FAILED_PRECONDITION")


def _checked(gate: Gate) -> Gate:
    check_name(gate.dataset, "data set")
    texts = [gate.response, gate.event, gate.weights, *gate.criteria, *gate.aliases, *map(str, gate.costs)]
    limits.check(sum(len(text) + 1 for text in texts), limits.GATE_LENGTH, "characters in the gate")
    if not [Criterion.parse(text) for text in gate.criteria]:
        raise Refusal("INVALID_GATE", "a gate needs at least one criterion, such as `auc >= 0.8`")
    if not all(math.isfinite(cost) for _, _, cost in gate.costs):
        raise Refusal("INVALID_GATE", "each of `costs` needs a finite value")
    guarded = sorted(set(map(check_alias, gate.aliases))) or [LIVE]
    return dataclasses.replace(gate, aliases=guarded, costs=sorted(gate.costs))


def _overtaken(target: Alias) -> Refusal:
    message = f"{quoted(target.name)} or its gate changed while the gate ran, so nothing was promoted; try again"
    return Refusal("GATE_OVERTAKEN", message, "ABORTED")
