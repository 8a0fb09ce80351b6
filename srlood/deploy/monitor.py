"""A server's Prometheus metrics, over all of its workers. They hold no text and no label."""

import multiprocessing
import threading
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import Structure, c_bool, c_double, c_int64
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)

WINDOW = 1000  # texts: a 5% rate then wanders between about 3.6% and 6.4%
SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)


class _Counts(Structure):
    _fields_ = [
        ("texts", c_int64),
        ("rejected", c_int64),
        ("refused", c_int64),
        ("seconds", c_double),
        ("buckets", c_int64 * (len(SECONDS) + 1)),
        ("recent", c_bool * WINDOW),  # a ring
    ]


class Monitor:
    """Counts in shared memory: prometheus_client's own multiprocess mode can't keep a window."""

    def __init__(self, workers: int = 1) -> None:
        spawn = multiprocessing.get_context("spawn")
        self._counts = spawn.RawValue(_Counts) if workers > 1 else _Counts()
        self._lock = spawn.Lock() if workers > 1 else threading.Lock()

    @contextmanager
    def _locked(self) -> Iterator[_Counts]:
        self._lock.acquire(timeout=1)  # a worker that was killed holding it mustn't stop the rest
        try:
            yield self._counts
        finally:
            with suppress(ValueError):  # another worker took it over
                self._lock.release()

    def record(self, verdicts: list[bool], seconds: float) -> None:
        with self._locked() as counts:
            recent = counts.recent
            for place, is_ood in enumerate(verdicts, counts.texts):
                recent[place % WINDOW] = is_ood
            counts.texts += len(verdicts)
            counts.rejected += sum(verdicts)
            counts.seconds += seconds
            counts.buckets[bisect_left(SECONDS, seconds)] += 1

    def record_refusal(self) -> None:
        with self._locked() as counts:
            counts.refused += 1

    def metrics(self, checksum: str, reject_rate: float, is_stale: bool) -> list[Metric]:
        with self._locked() as shared:
            counts = _Counts.from_buffer_copy(shared)
        rate = sum(counts.recent) / min(counts.texts, WINDOW) if counts.texts else float("nan")
        buckets = list(zip([*map(str, SECONDS), "+Inf"], accumulate(counts.buckets), strict=True))
        counter, gauge = CounterMetricFamily, GaugeMetricFamily
        return [
            counter("srlood_texts", "Texts judged.", counts.texts),
            counter("srlood_rejected_texts", "Texts rejected.", counts.rejected),
            counter("srlood_refused_requests", "Requests that found no room.", counts.refused),
            HistogramMetricFamily(
                "srlood_predict_seconds",
                "Time to answer, queueing included.",
                buckets,
                counts.seconds,
            ),
            gauge("srlood_rejection_rate", f"Share of the last {WINDOW} texts rejected.", rate),
            gauge("srlood_expected_rejection_rate", "Share of known texts that are.", reject_rate),
            gauge("srlood_reload_failed", "1 while the folder's model doesn't load.", is_stale),
            InfoMetricFamily("srlood_model", "The model that answers.", {"checksum": checksum}),
        ]
