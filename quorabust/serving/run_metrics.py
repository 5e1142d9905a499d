"""How the model's runs are doing, for Prometheus. A bundle's server has none of these."""

from collections.abc import Iterator
from datetime import UTC, datetime

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from quorabust.registry.health import SCHEDULED_FLOWS
from quorabust.serving.watcher import Watcher


class RunMetrics(Collector):
    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if (status := self.watcher.status) is None:
            return
        for name, at in (("run", status.last_good_run), ("check", status.last_good_check)):
            if at:
                yield GaugeMetricFamily(
                    f"quorabust_last_good_{name}_age_seconds",
                    f"Since a {name} last ended without failing or crashing.",
                    (datetime.now(UTC) - at).total_seconds(),
                )
        yield GaugeMetricFamily(
            "quorabust_needs_person", "1 if `status --check` would exit 3.", status.needs_a_person
        )
        yield GaugeMetricFamily(
            "quorabust_held_deliveries", "Batches of labels that wait.", len(status.held)
        )
        problems = GaugeMetricFamily(
            "quorabust_flow_problem", "1 if the flow is in that state.", labels=["flow", "state"]
        )
        found = {(problem.flow, problem.state) for problem in status.problems}
        for flow in SCHEDULED_FLOWS:
            for state in ("failed", "crashed", "overdue"):
                problems.add_metric([flow, state], (flow, state) in found)
        yield problems
