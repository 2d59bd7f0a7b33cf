"""The metrics that every prediction moves. Only the event loop counts, so they do without the library's locks."""

import itertools
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from betahat.design.verdicts import STATUSES

_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10, 60, 600, float("inf"))


class Durations:
    def __init__(self) -> None:
        self.counts, self.total = [0] * len(_BOUNDS), 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(_BOUNDS, seconds)] += 1
        self.total += seconds


class Tallies(Collector):
    def __init__(self) -> None:
        self.calls = defaultdict[tuple[str, str], Durations](Durations)  # by method and code
        self.rows: dict[tuple[str, str], list[int]] = {}  # by model and version, for each of STATUSES

    def collect(self) -> Iterator[Metric]:
        labels = ("method", "code")
        calls = CounterMetricFamily("betahat_calls", "Calls, and messages of prediction streams.", labels=labels)
        seconds = HistogramMetricFamily("betahat_call_seconds", "Time in the handler.", labels=labels)
        for key, durations in self.calls.copy().items():
            counts = list(itertools.accumulate(durations.counts.copy()))
            calls.add_metric(key, counts[-1])
            seconds.add_metric(key, list(zip(map(floatToGoString, _BOUNDS), counts, strict=True)), durations.total)
        about = "Rows answered, and those of calls refused for them."
        rows = CounterMetricFamily("betahat_predicted_rows", about, labels=("model", "version", "status"))
        for key, counts in self.rows.copy().items():
            for status, count in zip(STATUSES, counts, strict=True):
                rows.add_metric((*key, status), count)
        return iter((calls, seconds, rows))
