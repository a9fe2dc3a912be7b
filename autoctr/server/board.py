"""The numbers that a server's processes share, and their form for Prometheus.

Each number has one process that writes it, so there is no lock. A worker's seat and counts outlast it.
"""

import mmap
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

ROUTES = ("predict", "rank", "recommend", "observe", "infer", "other")
_STATUSES = range(200, 600)
_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)
_SEAT = np.dtype(
    [
        ("is_current", "i8"),
        ("sent_as_of", "f8"),
        ("state_as_of", "f8"),
        ("requests", "i8", (len(ROUTES), len(_STATUSES))),
        ("buckets", "i8", (len(ROUTES), len(_BOUNDS) + 1)),
        ("seconds", "f8", len(ROUTES)),
        ("rows", "i8", len(ROUTES)),
        ("warnings", "i8"),
    ]
)
_COUNTS = {
    "reloads": "Exports that were taken up.",
    "failed_reloads": "Exports that could not be loaded.",
    "worker_restarts": "Workers that died and were replaced.",
}
_SERVER = np.dtype([*((name, "i8") for name in (*_COUNTS, "is_stopping")), ("reload_error", "S1000")])


class Board:
    """Make it before forking. The supervisor writes `server`, and a seat's `is_current` and `sent_as_of`."""

    def __init__(self, n_seats: int) -> None:
        self.server = _shared(_SERVER, 1)[0]
        self.seats = _shared(_SEAT, n_seats)

    def count_request(self, seat: int, route: str, status: int, seconds: float, n_rows: int) -> None:
        counts, place = self.seats[seat], ROUTES.index(route)
        counts["requests"][place, _STATUSES.index(status)] += 1
        counts["buckets"][place, bisect_left(_BOUNDS, seconds)] += 1
        counts["seconds"][place] += seconds
        counts["rows"][place] += n_rows

    @property
    def n_workers(self) -> int:
        return int(self.seats["is_current"].sum())

    @property
    def state_age(self) -> float:
        """Every worker's scores know all that was acknowledged more than this many seconds ago."""
        now = time.monotonic()
        return now - float(self.seats["state_as_of"][self.seats["is_current"] > 0].min(initial=now))

    def metrics(self, model: Mapping[str, str], latest: Mapping[str, float]) -> Iterator[Metric]:
        yield from self._request_metrics()
        for name, text in _COUNTS.items():
            yield CounterMetricFamily(f"autoctr_{name}", text, self.server[name])
        yield CounterMetricFamily("autoctr_warnings", "Of drift or staleness.", self.seats["warnings"].sum())
        yield GaugeMetricFamily("autoctr_workers", "Processes that score.", self.n_workers)
        yield GaugeMetricFamily(
            "autoctr_state_age_seconds", "How far the slowest worker is behind the writer.", self.state_age
        )
        feeds = GaugeMetricFamily(
            "autoctr_latest_observed_timestamp_seconds", "Of the latest row that is known.", labels=["feed"]
        )
        for feed, seconds in latest.items():
            feeds.add_metric([feed], seconds)
        yield feeds
        served = GaugeMetricFamily("autoctr_model_info", "The model that is served.", labels=list(model))
        served.add_metric(list(model.values()), 1)
        yield served

    def _request_metrics(self) -> Iterator[Metric]:
        totals = {name: self.seats[name].sum(axis=0) for name in ("requests", "buckets", "seconds", "rows")}
        requests = CounterMetricFamily("autoctr_requests", "Answered requests.", labels=["route", "status"])
        for route, status in np.argwhere(totals["requests"]):
            requests.add_metric([ROUTES[route], str(_STATUSES[status])], totals["requests"][route, status])
        times = HistogramMetricFamily("autoctr_request_seconds", "Time in a worker.", labels=["route"])
        rows = CounterMetricFamily("autoctr_rows", "Rows of requests that succeeded.", labels=["route"])
        for place, name in enumerate(ROUTES):
            buckets = zip([*map(str, _BOUNDS), "+Inf"], totals["buckets"][place].cumsum(), strict=True)
            times.add_metric([name], list(buckets), totals["seconds"][place])
            rows.add_metric([name], totals["rows"][place])
        yield from (requests, times, rows)


def _shared(dtype: np.dtype[Any], length: int) -> Any:
    return np.frombuffer(mmap.mmap(-1, length * dtype.itemsize), dtype)
