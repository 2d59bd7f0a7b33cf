"""Passes a task from one of the server's workers to the cluster.

Each task has a client of its own. However that ends, even by `kill -9`, the scheduler drops all that the client asked
for, so cancelling is killing here too.
"""

import gc
import logging
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, KilledWorker

from betahat import logs
from betahat.errors import Refusal
from betahat.jobs.cluster.parcels import mapped, post
from betahat.jobs.cluster.tasks import LOST_WORKERS, TOPIC, Order, lead
from betahat.jobs.cluster.versions import installed, mismatch
from betahat.jobs.messages import Failure, Task

_CONNECT_SECONDS = 5
_Progress = Callable[[str, float | None], None]


def relay(task: Task[object], tables: Sequence[int], progress: _Progress) -> object:
    """The task's result, or a Failure."""
    logging.disable()  # Dask's lines are not JSON
    try:
        return _with_a_client(task, tables, progress)
    finally:
        gc.collect()  # a closed client is a cycle, which keeps the messages that it sent


def _with_a_client(task: Task[object], tables: Sequence[int], progress: _Progress) -> object:
    try:
        client = Client(task.dask, timeout=_CONNECT_SECONDS, set_as_default=False, name="betahat")
    except Exception as error:
        return _unavailable(f"cannot connect to the Dask scheduler at {task.dask}", error)
    try:
        return _first_mismatch(client) or _run(client, task._replace(dask=""), tables, progress)
    except KilledWorker:
        return LOST_WORKERS
    except (CancelledError, OSError) as error:
        return _unavailable(f"the Dask scheduler at {task.dask} was lost, or dropped this fit", error)
    finally:
        client.close()


def _first_mismatch(client: Client) -> Failure | None:
    """Asked before any rows are sent. A worker that joins later checks itself."""
    found: dict[str, Any] = {}
    try:
        found["scheduler"] = client.run_on_scheduler(installed)
    except ImportError as error:
        found["scheduler"] = error
    for address, answer in client.run(installed, on_error="return").items():
        if not isinstance(answer, OSError):  # which says only that it has just left
            found[f"worker {address}"] = answer
    return next(filter(None, (mismatch(who, theirs, installed()) for who, theirs in found.items())), None)


def _run(client: Client, task: Task[object], tables: Sequence[int], progress: _Progress) -> object:
    key, listening = f"betahat-job-{logs.new_id()}", True

    def hear(event: tuple[float, dict[str, Any]]) -> None:
        if listening and event[1]["key"] == key:
            progress(event[1]["stage"], event[1]["fraction"])

    client.subscribe_topic(TOPIC, hear)
    progress("waiting for a Dask worker", None)
    parcels = [post(client, mapped(descriptor)) for descriptor in tables]
    order = post(client, pickle.dumps(Order(task, installed(), [parcel.key for parcel in parcels])))
    try:
        return client.submit(lead, order, *parcels, key=key).result().take()
    finally:
        listening = False


def _unavailable(what: str, error: BaseException) -> Failure:
    # The first cause tells a refused connection from a bad certificate.
    while error.__cause__:
        error = error.__cause__
    message = f"{what} ({type(error).__name__}); nothing was stored"
    return Failure(Refusal("DASK_UNAVAILABLE", message, "UNAVAILABLE"), {"why": message})
