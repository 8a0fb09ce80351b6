"""A server's Prometheus metrics. They hold no text and no label."""

from collections import deque

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

WINDOW = 1000  # texts: a 5% rate then wanders between about 3.6% and 6.4%
SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Monitor:
    def __init__(self, reject_rate: float) -> None:
        self.registry = registry = CollectorRegistry()
        self._recent: deque[bool] = deque(maxlen=WINDOW)
        self._texts = Counter("srlood_texts", "Texts judged.", registry=registry)
        self._rejected = Counter("srlood_rejected_texts", "Texts rejected.", registry=registry)
        self._seconds = Histogram(
            "srlood_predict_seconds",
            "Time to answer, queueing included.",
            registry=registry,
            buckets=SECONDS,
        )
        gauges = {
            "rejection_rate": (f"Share of the last {WINDOW} texts rejected.", self._rate),
            "expected_rejection_rate": ("Share of known texts that are.", lambda: reject_rate),
        }
        for name, (meaning, read) in gauges.items():
            Gauge(f"srlood_{name}", meaning, registry=registry).set_function(read)

    def _rate(self) -> float:
        return sum(self._recent) / len(self._recent) if self._recent else float("nan")

    def record(self, verdicts: list[bool], seconds: float) -> None:
        self._recent.extend(verdicts)
        self._texts.inc(len(verdicts))
        self._rejected.inc(sum(verdicts))
        self._seconds.observe(seconds)
