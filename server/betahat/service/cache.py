"""A least-recently-used cache, bounded in bytes."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from betahat import logs
from betahat.service.metrics import Metrics


class Sized(Protocol):
    @property
    def size(self) -> int: ...


T = TypeVar("T", bound=Sized)


class ByteCache(Generic[T]):
    """Whoever holds an entry keeps it alive after it has left."""

    def __init__(self, name: str, capacity: int, metrics: Metrics) -> None:
        self._capacity, self._size = capacity, 0
        self._entries: OrderedDict[str, T] = OrderedDict()
        # Held through a load, so that a crowd loads once, and a deletion cannot be overtaken by a load.
        self._lock = threading.Lock()
        self._misses, self._evictions = metrics.cache_misses.labels(name), metrics.cache_evictions.labels(name)
        metrics.cache_bytes.labels(name).set_function(lambda: self._size)
        metrics.cache_entries.labels(name).set_function(self._entries.__len__)

    @property
    def is_mostly_full(self) -> bool:
        return self._size > 0.75 * self._capacity

    def peek(self, key: str) -> T | None:
        """Never blocks, so the event loop may call it."""
        try:
            self._entries.move_to_end(key)
            return self._entries[key]
        except KeyError:
            return None

    def load(self, key: str, make: Callable[[], T]) -> T:
        if entry := self.peek(key):
            return entry
        with self._lock:
            if entry := self.peek(key):
                return entry
            entry = make()
            self._misses.inc()
            if entry.size <= self._capacity:
                while self._size + entry.size > self._capacity:
                    self._size -= self._entries.popitem(last=False)[1].size
                    self._evictions.inc()
                self._entries[key] = entry
                self._size += entry.size
            else:
                logs.event("too_large_to_cache", logging.WARNING, key=key, size=entry.size, room=self._capacity)
            return entry

    def forget(self, has_ended: Callable[[str], bool]) -> None:
        """It blocks."""
        with self._lock:
            for key in filter(has_ended, list(self._entries)):
                self._size -= self._entries.pop(key).size
