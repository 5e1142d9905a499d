"""What the shorter operations return."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, PlainSerializer

from quorabust.core.binding import Change
from quorabust.core.results import Block, Next, Result, Table, Time
from quorabust.datasets.findings import AuditReport
from quorabust.registry.life_cycle import VersionState
from quorabust.results.lineage import Lineage, Policy
from quorabust.results.status import Delivery, Problem

_LISTED, _DECISIONS_SHOWN = 6, 20


class Done(Result):
    """It reads as its `message`."""

    message: str = Field(exclude=True)

    def blocks(self) -> list[Block]:
        return [self.message]


class Judgement(Done):
    version: int
    state: VersionState
    approvals: int
    next: Next


class Live(Done):
    live: int | None
    next: Next = None


class LiveThen(Done):
    at: Annotated[datetime, PlainSerializer(datetime.isoformat)]
    live: int | None


class PolicyChange(Done):
    label_policy: Policy
    live: int | None
    stale: list[Change]
    next: Next


class RuleChange(Done):
    required: int
    separate_approver: bool


class Watched(Result):
    """The `alerts` that it raised, and whatever is wrong with each model's runs."""

    alerts: list[str]
    problems: dict[str, list[Problem]]

    def blocks(self) -> list[Block]:
        lines = [f"{name}: {each}" for name, found in self.problems.items() for each in found]
        return ["\n".join([*self.alerts, *lines]) or "No run has failed, crashed or is overdue."]


class DeliveryChoice(Delivery, Done):
    stale: list[Change]
    next: Next


class Written(Done):
    files: list[Path]
    version: int | None = None
    next: Next = None


class Exported(Written):
    stale: list[Change]
    basis: Literal["verified", "assumed"] | None


class Sheet(Done):
    out: Path
    rows: int
    next: Next


class Migrated(Done):
    revision: str


class Collected(Done):
    objects: int
    bytes: int
    dry_run: bool


class Audit(AuditReport, Result):
    """`error` says why `run` would stop, if it would."""

    error: str | None

    @property
    def exit_status(self) -> int:
        return 1 if self.error else 0

    def blocks(self) -> list[Block]:
        facts = self.model_dump(exclude={"findings", "error"})
        facts["label_counts"] = [f"{label}: {n:,}" for label, n in self.label_counts.items()]
        for name in ("label_counts", "features"):
            if len(facts[name]) > _LISTED:
                facts[name] = [*facts[name][:_LISTED], f"and {len(facts[name]) - _LISTED:,} more"]
        return [
            Table([], ([name.replace("_", " "), value] for name, value in facts.items())),
            "\n".join(f"{f.check} ({f.effect}): {f}" for f in self.findings),
            self.error,
        ]


class ServedDecision(Result):
    """The kind's own decision, such as `is_duplicate`, is a field too, named by `decision`."""

    model_config = ConfigDict(extra="allow")

    request_id: str
    at: Time
    model: str
    version: int | None
    version_hash: str
    stale: bool | None
    probs: list[float]
    decision: str = Field(exclude=True)
    decision_threshold: float
    decision_threshold_source: str
    lineage: Lineage | None

    def blocks(self) -> list[Block]:
        cut, source = self.decision_threshold, self.decision_threshold_source
        facts = [
            ["request", f"{self.request_id}, at {self.at.isoformat()}"],
            ["served by", f"version {self.version}{', stale then' if self.stale else ''}"],
            ["threshold", f"{cut:.4f}, from the {source}"],
        ]
        rows = zip(range(_DECISIONS_SHOWN), self.probs, getattr(self, self.decision), strict=False)
        traced: Block = f"No registry here has version {self.version_hash}; see its bundle.json."
        if self.lineage:
            roles = ([f"{name} role", role.hash] for name, role in self.lineage.data.roles.items())
            traced = Table([], [*self.lineage.facts(), *roles])
        more = len(self.probs) - _DECISIONS_SHOWN
        return [
            Table([], facts),
            Table(["row", "probability", self.decision], rows),
            f"{more:,} more rows are in --json." if more > 0 else None,
            traced,
        ]
