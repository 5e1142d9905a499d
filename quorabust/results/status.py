"""How a model stands, what it has been given, and what has happened to it."""

from typing import Literal

from pydantic import ConfigDict, Field

from quorabust.core.binding import Change
from quorabust.core.results import Block, Fields, Next, Result, Table, Time, cell
from quorabust.results.lineage import Policy
from quorabust.results.versions import Basis, Version


class Delivery(Fields):
    """A batch of labels. `held_for` says how it contradicted the live version, if it did."""

    id: int
    use: Literal["held", "current", "train", "none"]
    rows: int
    sources: list[str]
    query_mix: str
    held_for: str | None
    at: Time
    flow: str
    label_policy: str


def held_text(held: list[Delivery]) -> str:
    return "\n".join(
        f"Delivery {each.id} ({each.rows:,} rows, {each.at:%Y-%m-%d}) is held: choose current, "
        "train or none."
        for each in held
    )


class Deliveries(Result):
    deliveries: list[Delivery]

    def blocks(self) -> list[Block]:
        if not (found := self.deliveries):
            return ["There are no deliveries."]
        facts = ("id", "use", "rows", "flow", "sources", "label_policy")
        rows = ([*(getattr(each, name) for name in facts), each.at.date()] for each in found)
        held = (f"Delivery {each.id}: {each.held_for}" for each in found if each.use == "held")
        return [Table([*facts, "date"], rows), *held]


class LastRun(Fields):
    """`state` is a flow's outcome, or else running, failed or crashed."""

    flow: str
    state: str
    message: str
    at: Time


class Problem(Fields):
    flow: str
    state: Literal["failed", "crashed", "overdue"]
    message: str
    since: Time

    def __str__(self) -> str:
        return f"{self.state.upper()}: {self.flow}, {cell(self.since)} UTC. {self.message}"


class ApprovalRule(Fields):
    required: int
    separate_approver: bool
    text: str = Field(exclude=True)


class Status(Basis, Result):
    """`stale` and `basis` are of the live version."""

    model: str
    live: int | None
    stale: list[Change]
    why_stale: str = ""
    waiting: list[Version]
    held: list[Delivery]
    label_policy: Policy | None = None
    query_mix: str | None = None
    holdout_uses: int = 0
    approval_rule: ApprovalRule | None = None
    last_run: LastRun | None = None
    last_good_run: Time | None = None
    last_good_check: Time | None = None
    problems: list[Problem] = []
    next: Next

    @property
    def trouble(self) -> str | None:
        last = self.last_run
        went_wrong = last and last.state in ("refused", "needs_labels")
        return last.message if last and went_wrong else None

    @property
    def needs_a_person(self) -> bool:
        return bool(self.problems or self.trouble or self.next)

    def blocks(self) -> list[Block]:
        health, last = (
            "STALE, and still serving" if self.stale else "calibration current",
            self.last_run,
        )
        rows = [
            ("model", self.model),
            ("live", f"version {self.live} ({health})" if self.live else "nothing"),
            *([("basis", self.basis_text)] if self.live else []),
            ("last check", f"{cell(self.last_check)} UTC" if self.last_check else "never"),
            *(
                ("waiting", f"version {v.version} ({'stale' if v.stale else v.state})")
                for v in self.waiting
            ),
            ("label policy", self.label_policy),
            *([("approval rule", self.approval_rule.text)] if self.approval_rule else []),
            ("query mix", self.query_mix),
            ("holdout", f"scorers judged: {self.holdout_uses}"),
            ("last run", f"{last.state}, {cell(last.at)} UTC" if last else None),
        ]
        trouble = self.trouble and f"Last run: {self.trouble}"
        return [
            Table([], rows),
            self.why_stale,
            *map(str, self.problems),
            trouble,
            held_text(self.held),
        ]


class NoRegistry(Status):
    registry: str

    def blocks(self) -> list[Block]:
        return [f"There is no registry at {self.registry} yet."]


class Event(Fields):
    model_config = ConfigDict(extra="allow")

    at: Time
    action: str
    version: int | None = None
    by: str | None = None
    detail: str | None = None
    reason: str | None = None

    @property
    def signer(self) -> str | None:
        """Anyone can give any name, so the login stands beside it."""
        login = getattr(self, "db_login", None)
        return f"{self.by} (login {login})" if login and login != self.by else self.by


class History(Result):
    """Oldest first."""

    events: list[Event]

    def blocks(self) -> list[Block]:
        rows = ([e.at, e.action, e.version, e.signer, e.detail, e.reason] for e in self.events)
        return [Table(["time (UTC)", "action", "version", "by", "detail", "reason"], rows)]
