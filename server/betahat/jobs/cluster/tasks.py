"""What runs in a Dask worker. A failure is a task's result, since Dask would log an exception's text."""

import collections
import contextlib
import functools
import itertools
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from distributed import Client, Future, get_client, get_worker, secede

from betahat import logs
from betahat.errors import Refusal
from betahat.jobs.cluster.parcels import Parcel, post
from betahat.jobs.cluster.versions import installed, mismatch
from betahat.jobs.messages import Failure, Loop, Progress, Task
from betahat.jobs.process import WorkerProcess
from betahat.modeling.problem import stage_of

# One for all jobs, since the scheduler never forgets a topic.
TOPIC = "betahat"
LOST_WORKERS = Failure(
    Refusal("WORKER_DIED", "Dask gave up on this fit, as when several workers die; nothing was stored", "ABORTED"),
    {"cause": "Dask gave up on the task"},
)
_CHECK_SECONDS = 0.1
# More shares even out the load and report progress oftener, but each encodes the rows again.
_SHARES_PER_THREAD = 4
_idle = collections.deque[WorkerProcess]()


class Order(NamedTuple):
    task: Task[Any]
    versions: dict[str, str]
    table_keys: Sequence[Any]


def lead(order: Parcel, *tables: Parcel) -> Parcel:
    """A whole job."""
    job = _Lead(order.value())
    job.report(Progress("preparing", None))
    return _in_a_process(job.order, tables, job.report, job.spread)


def share(numbers: range, order: Parcel, table: Parcel) -> Parcel:
    """Some of a job's folds or resamples."""
    whole: Order = order.value()
    work: Callable[..., Any] = whole.task.work
    task = whole.task._replace(work=functools.partial(work, numbers))
    return _in_a_process(whole._replace(task=task), [table], lambda update: None)


class _Lead:
    def __init__(self, order: Order) -> None:
        self.order, self._worker = order, get_worker()
        self._key, self._dropped = self._worker.get_current_task(), _drop_check()

    def report(self, update: Progress) -> None:
        self._worker.log_event(TOPIC, {"key": self._key, **update._asdict()})

    @functools.cached_property
    def _client(self) -> Client:
        secede()  # or jobs that wait for their shares could take every thread
        return get_client()

    def spread(self, loop: Loop) -> list[Any] | Failure:
        """Results are taken in order, so the failure is the one that a single process would have met first."""
        futures, results = self._submit(loop), list[Any]()
        try:
            for future in futures:
                self.report(Progress(*stage_of(loop.stage, len(results), loop.length)))
                if isinstance(answer := self._wait_for(future), Failure):
                    return answer
                results += answer
            return results
        finally:
            for future in futures:
                future.release()

    def _submit(self, loop: Loop) -> list[Future]:
        client = self._client
        task = self.order.task._replace(work=loop.share, tables=1)  # type: ignore[arg-type]
        order = post(client, pickle.dumps(self.order._replace(task=task)))
        table = Future(self.order.table_keys[0], client)
        # Left alone, Dask would favour the worker that has the rows already.
        threads = [address for address, count in client.nthreads().items() for _ in range(count)]
        count = min(loop.length, _SHARES_PER_THREAD * len(threads))
        edges = itertools.pairwise(loop.length * place // count for place in range(count + 1))
        submit = functools.partial(client.submit, share, allow_other_workers=True)
        return [
            submit(range(*ends), order, table, key=f"betahat-share-{logs.new_id()}", workers=[address])
            for ends, address in zip(edges, itertools.cycle(threads))
        ]

    def _wait_for(self, future: Future) -> Any:
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        while not (done.wait(_CHECK_SECONDS) or self._dropped()):
            pass
        if not done.is_set() or future.status in ("error", "cancelled"):
            return LOST_WORKERS
        return future.result().take()


def _in_a_process(
    order: Order,
    tables: Sequence[Parcel],
    progress: Callable[[Progress], None],
    spread: Callable[[Loop], list[Any] | Failure] | None = None,
) -> Parcel:
    if failure := mismatch(f"worker {get_worker().address}", installed(), order.versions):
        return Parcel.of(failure)
    worker = _warm_worker()
    try:
        with _killed_if_dropped(worker):
            result = worker.run(order.task, [table.shared for table in tables], progress, spread)
    except BaseException:
        worker.stop()
        raise
    if result is None:
        return Parcel.of(worker.death())
    _idle.append(worker)
    return Parcel.of(result)


def _warm_worker() -> WorkerProcess:
    with contextlib.suppress(IndexError):
        while (worker := _idle.pop()).process.poll() is not None:
            worker.stop()
        return worker
    return WorkerProcess()


def _drop_check() -> Callable[[], bool]:
    """Tells whether anyone still wants the calling task. Dask marks a running task, but cannot stop it."""
    worker = get_worker()
    state = worker.state.tasks[worker.get_current_task()]
    return lambda: state.state == "cancelled" or worker.status.name in ("closing", "closed")


@contextlib.contextmanager
def _killed_if_dropped(worker: WorkerProcess) -> Iterator[None]:
    dropped, ended = _drop_check(), threading.Event()

    def watch() -> None:
        while not ended.wait(_CHECK_SECONDS):
            if dropped():
                worker.process.kill()
                worker.process.wait()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
