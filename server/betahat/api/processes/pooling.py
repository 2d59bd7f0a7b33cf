"""One set of metrics for all the processes. A count outlives the process that made it."""

import asyncio
import collections
import contextlib
import json
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from prometheus_client import Metric

from betahat.api.processes.links import Gone, Links
from betahat.errors import Refusal
from betahat.registry import versions
from betahat.registry.news import News
from betahat.service.service import Service

# The other gauges add up. Only the keeper has drift.
_LARGEST_OF = {"betahat_plugins", "betahat_store_staleness_seconds", "process_start_time_seconds"}
_PATIENCE_SECONDS = 3


class Reading(NamedTuple):
    family: str
    name: str
    labels: dict[str, str]
    value: float
    is_count: bool

    @property
    def ref(self) -> str:
        """Empty unless it is about a version."""
        return "{model}@{version}".format(**self.labels) if "version" in self.labels else ""


class _Seen(NamedTuple):
    rows: dict[str, float]
    drift: dict[str, float]


class Pooled(NamedTuple):
    """Prometheus can collect it."""

    families: list[Metric]

    def collect(self) -> Iterator[Metric]:
        return iter(self.families)


class Pool:
    """Before a process's counts are shown, it writes them to a file, from which its replacement goes on."""

    def __init__(self, links: Links, service: Service) -> None:
        self._links, self._service, self._writing = links, service, threading.Lock()
        self._inherited = self._left_by(links.place)
        links.answer("readings", self.readings)
        service.follower.listeners.append(self._forget_deleted)

    async def readings(self) -> list[Reading]:
        return await asyncio.to_thread(self._read)

    async def metrics(self) -> Pooled:
        return await asyncio.to_thread(self._families, await self._everyones())

    async def refresh_traffic(self) -> None:
        """For the console."""
        traffic = collections.defaultdict[str, _Seen](lambda: _Seen({}, {}))
        for one in await self._everyones():
            if one.family == "betahat_drift":
                traffic[one.ref].drift[one.labels["input"]] = one.value
            elif one.family == "betahat_predicted_rows":
                traffic[one.ref].rows[one.labels["status"]] = one.value
        self._service.serving.traffic = dict(traffic)

    async def _everyones(self) -> list[Reading]:
        async def of(place: int) -> list[Reading]:
            with contextlib.suppress(Gone, Refusal):
                return list(await self._links.ask(place, "readings", seconds=_PATIENCE_SECONDS))
            return self._left_by(place)

        return await asyncio.to_thread(_merged, await asyncio.gather(self.readings(), *map(of, self._links.others)))

    def _read(self) -> list[Reading]:
        with self._writing:
            own = [
                Reading(family.name, one.name, one.labels, one.value, family.type in ("counter", "histogram"))
                for family in self._service.metrics.registry.collect()
                for one in family.samples
            ]
            readings, file = _merged([own, self._inherited]), self._file(self._links.place)
            with contextlib.suppress(OSError):
                file.with_suffix(".new").write_text(json.dumps([one for one in readings if one.is_count]))
                file.with_suffix(".new").replace(file)
        return readings

    def _families(self, readings: list[Reading]) -> Pooled:
        own = self._service.metrics.registry.collect()
        families = {one.name: Metric(one.name, one.documentation, one.type) for one in own}
        for one in readings:
            families[one.family].add_sample(one.name, one.labels, one.value)
        return Pooled(list(families.values()))

    def _left_by(self, place: int) -> list[Reading]:
        with contextlib.suppress(FileNotFoundError):
            return [Reading(*one) for one in json.loads(self._file(place).read_text())]
        return []

    async def _forget_deleted(self, news: News) -> None:
        if (news.deleted or news.is_fresh_start) and any(one.ref for one in self._inherited):
            stored = {f"{model}@{number}" for model, number in await self._service.store.read(versions.every)}
            self._inherited = [one for one in self._inherited if not one.ref or one.ref in stored]

    def _file(self, place: int) -> Path:
        return self._links.folder / f"{place}.json"


def _merged(parts: list[list[Reading]]) -> list[Reading]:
    merged: dict[object, Reading] = {}
    for one in (one for part in parts for one in part):
        if earlier := merged.get(key := (one.name, *one.labels.items())):
            values = earlier.value, one.value
            one = one._replace(value=max(values) if one.family in _LARGEST_OF else sum(values))
        merged[key] = one
    return list(merged.values())
