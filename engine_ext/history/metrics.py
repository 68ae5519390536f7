"""The engine's state in Prometheus's text format. Every node gives the same figures."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any, get_args

from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.model import TaskKind
from engine_ext.history.followers import Followers
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.step_times import BOUNDS, StepTimes
from engine_ext.runtime.workload import Workload
from engine_ext.work.incidents import Incidents

if TYPE_CHECKING:
    from prometheus_client import Metric


@dataclass(eq=False)  # a registry keeps it in a dict
class Metrics:
    """A collector, which a host can also add to its own registry."""

    _clock: Clock
    _processes: Processes
    _workload: Workload
    _incidents: Incidents
    _followers: Followers
    _step_times: StepTimes

    def text(self) -> str:
        from prometheus_client import generate_latest

        return generate_latest(self).decode()

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.core import HistogramMetricFamily

        now, processes = to_micros(self._clock.now()), [each.id for each in self._processes.list()]

        def by_process(found: dict[str, Any]) -> list[tuple[Any, ...]]:
            return [(process, found.get(process, 0)) for process in processes]

        cases, tasks = self._workload.open_cases(), self._workload.open_tasks()
        timers = self._workload.overdue_timers(now)
        yield _gauge(
            "open_cases",
            "Cases that have not ended.",
            "process status",
            [(p, s, cases.get((p, s), 0)) for p in processes for s in ("running", "suspended")],
        )
        yield _gauge(
            "open_tasks",
            "Open tasks and choices of running cases.",
            "process kind",
            [(p, k, tasks.get((p, k), 0)) for p in processes for k in get_args(TaskKind)],
        )
        incidents = {process: self._incidents.count(process=process) for process in processes}
        others = max(self._incidents.count() - sum(incidents.values()), 0)
        yield _gauge(
            "open_incidents",
            "Unresolved incidents. Those of no process have an empty label.",
            "process",
            [*by_process(incidents), ("", others)],
        )
        yield _gauge(
            "overdue_timers",
            "Timers of running cases that are due and have not fired.",
            "process",
            by_process({process: count for process, count, _ in timers}),
        )
        yield _gauge(
            "timer_delay_seconds",
            "How long the most overdue timer has been due.",
            "process",
            by_process({process: (now - earliest) / 1e6 for process, _, earliest in timers}),
        )
        lags = self._followers.lags().items()
        yield _gauge(
            "follower_lag_events", "Events that a follower has yet to see.", "follower", lags
        )
        steps, seconds = self._step_times.totals()
        yield HistogramMetricFamily(
            "engine_ext_step_seconds",
            "The time to lock, load, run and store a step, without its commit.",
            buckets=list(zip([*map(str, BOUNDS), "+Inf"], accumulate(steps), strict=True)),
            sum_value=seconds,
        )


def _gauge(name: str, meaning: str, labels: str, rows: Iterable[tuple[Any, ...]]) -> "Metric":
    from prometheus_client.core import GaugeMetricFamily

    gauge = GaugeMetricFamily(f"engine_ext_{name}", meaning, labels=labels.split())
    for *names, value in rows:
        gauge.add_metric(names, value)
    return gauge
