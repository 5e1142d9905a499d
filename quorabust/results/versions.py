"""Versions: in brief, with their evaluation, and side by side."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from quorabust.core.binding import Change
from quorabust.core.results import Block, Fields, Next, Result, Table, Time
from quorabust.registry.life_cycle import VersionState
from quorabust.results.metrics import Metrics, metrics_table

if TYPE_CHECKING:
    import pandas as pd


class Basis(Fields):
    """Whether labels from its traffic bear a calibration out."""

    basis: Literal["verified", "assumed"] | None = None
    verified_labels: int | None = None
    verified_at: Time | None = None
    last_check: Time | None = None

    @property
    def basis_text(self) -> str:
        if self.basis != "verified":
            return "assumed, and not verified by labels from its traffic"
        count, date = self.verified_labels, self.verified_at
        return f"verified by {count:,} of its traffic's labels, on {date:%Y-%m-%d}"


class Gate(Fields):
    gate: str
    verdict: Literal["pass", "fail", "inconclusive"]
    passed: bool
    value: float | None
    bound: float | None
    sentence: str


class LabelChanges(Fields):
    added: list[str]
    removed: list[str]

    def __str__(self) -> str:
        parts = (
            f"{change} {', '.join(map(repr, names[:10]))}"
            + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")
            for change, names in self
            if names
        )
        return f"The label set has changed: {'; '.join(parts)}."


class Version(Fields):
    version: int
    state: VersionState
    stale: list[Change]
    candidate: str
    triggers: list[str]
    at: Time
    holdout: Metrics | None = None


class Versions(Result):
    """A sequence, oldest first."""

    versions: list[Version]
    next: Next = None

    def __iter__(self) -> Iterator[Version]:  # type: ignore[override]
        return iter(self.versions)

    def __len__(self) -> int:
        return len(self.versions)

    def __getitem__(self, index: int) -> Version:
        return self.versions[index]

    def _rows(self) -> list[dict[str, Any]]:
        facts = ("version", "state", "stale", "candidate", "triggers")
        return [
            {
                **{name: getattr(each, name) for name in facts},
                **(each.holdout.as_json() if each.holdout else {}),
                "created (UTC)": each.at,
            }
            for each in self.versions
        ]

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._rows())

    def blocks(self) -> list[Block]:
        if not (rows := self._rows()):
            return ["There are no versions yet."]
        header = [*max(rows, key=len).keys()]
        return [Table(header, ([*map(row.get, header)] for row in rows))]


class Evaluated(Basis):
    """A version's latest evaluation, beside the version that was live and the control."""

    version: int | None = None
    hash: str | None = None
    candidate: str | None = None
    stale: list[Change] = []
    triggers: list[str] = []
    at: Time | None = None
    holdout: Metrics | None = None
    live_holdout: Metrics | None = None
    control: Metrics | None = None
    compared_with: int | None = None
    judged_on: Literal["traffic", "final_holdout"] | None = None
    gates: list[Gate] = []
    label_changes: LabelChanges | None = None
    decision_note: str = ""
    next: Next = None

    def evaluation_blocks(self) -> list[Block]:
        columns = {
            f"version {self.version} ({self.candidate})": self.holdout,
            f"live (version {self.compared_with})": self.live_holdout,
            "control": self.control,
        }
        gates = ([g.verdict.replace("fail", "FAIL"), g.gate, g.sentence] for g in self.gates)
        return [
            metrics_table(
                columns, "traffic's labels" if self.judged_on == "traffic" else "holdout"
            ),
            Table([], gates),
            self.decision_note,
            str(self.label_changes or ""),
        ]


class Flip(Fields):
    texts: list[str]
    before: float
    after: float


class Flips(Fields):
    """`examples` moved furthest in probability. For intents, positive means answered."""

    rows: int
    to_positive: int
    to_negative: int
    to_other_label: int
    share: float
    examples: list[Flip]

    def __str__(self) -> str:
        relabelled = f" {self.to_other_label:,} get another label." if self.to_other_label else ""
        lines = [
            f"{self.share:.1%} of {self.rows:,} decisions flip: {self.to_positive:,} to positive "
            f"and {self.to_negative:,} to negative.{relabelled}"
        ]
        for flip in self.examples:
            texts = " | ".join(repr(text[:70]) for text in flip.texts)
            lines.append(f"  {flip.before:.2f} -> {flip.after:.2f}  {texts}")
        return "\n".join(lines)


class Difference(Result):
    """`changed` has both versions' values of whatever differs."""

    versions: tuple[int, int]
    changed: dict[str, tuple[Any, Any]]
    label_changes: LabelChanges | None
    same_holdout: bool
    holdout: tuple[Metrics | None, Metrics | None]
    flips: Flips | None = None

    def blocks(self) -> list[Block]:
        titles = [f"version {number}" for number in self.versions]
        changed = ([what, *values] for what, values in self.changed.items())
        return [
            Table(["differs", *titles], changed) if self.changed else "Their lineage is the same.",
            str(self.label_changes or ""),
            metrics_table(dict(zip(titles, self.holdout, strict=True))),
            None if self.same_holdout else "These figures are from different holdouts or mixes.",
            str(self.flips or ""),
        ]
