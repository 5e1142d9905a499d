"""What the statistics say of anyone's scores and labels, with no registry."""

from typing import Any

from pydantic import Field

from quorabust.core.results import Block, Result, Table
from quorabust.results.lineage import Role
from quorabust.results.metrics import Metrics, with_interval


class Threshold(Metrics, Result, extra="allow"):
    """With the figures at that threshold, on the same rows."""

    objective: str
    threshold: float
    promise: str | None
    notes: list[str] = Field(exclude=True)

    def blocks(self) -> list[Block]:
        return [repr(self.threshold)]


class Measures(Metrics):
    intervals: dict[str, list[float]]


class FittedMap(Result, extra="allow"):
    """`after` is measured on rows that the map didn't see."""

    method: str
    map: dict[str, Any]
    before: Measures
    after: Measures
    runs_against_labels: bool
    rows: int = Field(exclude=True)
    were_probabilities: bool = Field(exclude=True)

    def blocks(self) -> list[Block]:
        both = (self.before, self.after)
        rows = (
            [name, *(with_interval(getattr(m, name), m.intervals.get(name)) for m in both)]
            for name in self.before.as_json()
            if name != "intervals"
        )
        return [
            f"Method: {self.method}, on {self.rows:,} rows.",
            Table(["", "before (95% interval)", "after, out of sample"], rows),
            None
            if self.were_probabilities
            else 'The scores are not probabilities, so "before" is their sigmoid.',
            "The scores run against the labels. Their order was kept; did you mean to negate them?"
            if self.runs_against_labels
            else None,
        ]


class RoleFile(Role):
    file: str
    sha256: str


class Split(Result):
    snapshot: str
    seed: int
    targets: dict[str, float]
    roles: dict[str, RoleFile]

    def blocks(self) -> list[Block]:
        facts = ("rows", "fraction", "positives", "negatives", "hash", "file")
        rows = ([name, *(getattr(role, f) for f in facts)] for name, role in self.roles.items())
        return [Table(["role", *facts], rows)]
