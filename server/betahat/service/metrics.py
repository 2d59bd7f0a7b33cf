"""Prometheus metrics. No label holds a value, or a name that a caller could make up."""

import asyncio
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

from betahat.service.tallies import Tallies

_FIT_BUCKETS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3600)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._loop = asyncio.get_running_loop()
        self.tallies = Tallies()
        registry.register(self.tallies)

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(f"betahat_{name}", help, labels, registry=registry)

        def gauge(name: str, help: str, *labels: str) -> Gauge:
            return Gauge(f"betahat_{name}", help, labels, registry=registry)

        def histogram(name: str, help: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(f"betahat_{name}", help, labels, registry=registry, buckets=buckets)

        self.drift = gauge("drift", "Population stability index against training.", "model", "version", "input")
        self.fits = counter("fits", "Fits that ended.", "estimator", "code")
        self.fit_seconds = histogram("fit_seconds", "From a fit's queueing to its end.", _FIT_BUCKETS, "estimator")
        self.fits_queued = gauge("fits_queued", "Fits waiting for a worker.")
        self.fits_running = gauge("fits_running", "Fits in a worker, or being stored.")
        self.worker_restarts = counter("worker_restarts", "Workers replaced: `died`, or `stopped` with a fit.", "cause")
        self.cache_bytes = gauge("cache_bytes", "What a cache holds.", "cache")
        self.cache_entries = gauge("cache_entries", "The versions or data sets in a cache.", "cache")
        self.cache_misses = counter("cache_misses", "Loads from the store.", "cache")
        self.cache_evictions = counter("cache_evictions", "Entries dropped for room.", "cache")
        self.load_failures = counter("version_load_failures", "Versions refused on loading.", "reason")
        self.staleness = gauge("store_staleness_seconds", "Since the store was last read for changes.")
        self.process_restarts = counter("process_restarts", "Serving processes replaced.")
        gauge("processes", "Serving processes that answer.").set(1)
        self.plugins = gauge("plugins", "Plugins found at start-up: `loaded` or `skipped`.", "state")

    def later(self, seconds: float, record: Callable[[], None]) -> None:
        """From any thread."""
        self._loop.call_soon_threadsafe(self._loop.call_later, seconds, record)
