"""The only form in which Dask sees rows, or anything made from them."""

import functools
import mmap
import pickle
import threading
import time
from typing import Any

import numpy as np
from distributed import Client, Future, Scheduler, Worker, get_worker
from distributed.protocol import dask_deserialize, dask_serialize

from betahat import logs
from betahat.jobs.shared_frame import SharedFrame

_SWEEP_SECONDS = 0.25
_GRACE_SECONDS = 60
_contents: dict[str, SharedFrame] = {}
# A parcel that arrives before Dask knows its key, or for a client, is spared until it is used or this time comes.
_spared: dict[str, float] = {}


class Parcel:
    """Stands for bytes in a memory file with no name.

    Sent to another machine, it takes the bytes along. Spilled to disk, logged or caught in a cycle, it is only its key.
    """

    def __init__(self, key: str, content: Any = None) -> None:
        self.key = key
        if content is not None:
            if not _known(key):
                _spared[key] = time.monotonic() + _GRACE_SECONDS
            _contents[key] = SharedFrame.of_chunks([content], "")
            _start_sweeping()

    @classmethod
    def of(cls, value: object) -> "Parcel":
        """For the running task to return."""
        return cls(get_worker().get_current_task(), pickle.dumps(value, pickle.HIGHEST_PROTOCOL))

    @property
    def shared(self) -> SharedFrame:
        return _contents[self.key]

    def value(self) -> Any:
        return pickle.loads(mapped(self.shared.descriptor))

    def take(self) -> Any:
        """The value, for the client that is the last to need it."""
        try:
            return self.value()
        finally:
            _drop(self.key)


def _serialize(parcel: Parcel, context: dict[str, Any] | None = None) -> tuple[dict[str, Any], list[memoryview]]:
    return {"key": parcel.key}, [mapped(parcel.shared.descriptor)] if "recipient" in (context or {}) else []


dask_serialize.register(Parcel, _serialize)
dask_deserialize.register(Parcel, lambda header, frames: Parcel(header["key"], *frames))


def _known(key: str) -> bool:
    states = [*(worker.state for worker in Worker._instances), *Scheduler._instances]
    return any(key in state.tasks for state in states)


def _drop(key: str) -> None:
    _contents.pop(key, None)
    _spared.pop(key, None)


@functools.cache
def _start_sweeping() -> None:
    """Drops the contents of the parcels that Dask has forgotten."""

    def sweep() -> None:
        while True:
            time.sleep(_SWEEP_SECONDS)
            for key in list(_contents):
                if _known(key):
                    _spared.pop(key, None)
                elif _spared.get(key, 0) < time.monotonic():
                    _drop(key)

    threading.Thread(target=sweep, daemon=True).start()


class _Posted:
    """A parcel as a task's argument, which Dask pickles. The scheduler keeps recent arguments, so there it is a key."""

    def __init__(self, key: str, content: bytes | memoryview | None = None) -> None:
        self.key, self._content = key, content

    def __reduce__(self) -> tuple[Any, ...]:
        _spared.pop(self.key, None)
        shared = _contents.get(self.key)  # gone, if the job was cancelled as this waited to be sent
        content = self._content or (mapped(shared.descriptor) if shared else b"")
        return _arrive, (self.key, np.frombuffer(content, np.uint8))  # an array is pickled without a copy


def _arrive(key: str, content: Any) -> _Posted:
    return _Posted(Parcel(key, content).key)


def _receive(posted: _Posted) -> Parcel:
    _spared.pop(posted.key, None)
    return Parcel(posted.key)


def post(client: Client, content: bytes | memoryview) -> Future:
    """A parcel on the cluster.

    It goes as a task, since scattered data is lost with its worker, and is kept for ever if its client dies meanwhile.
    """
    key = f"betahat-parcel-{logs.new_id()}"
    return client.submit(_receive, _Posted(key, content), key=key)


def mapped(descriptor: int) -> memoryview:
    return memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
