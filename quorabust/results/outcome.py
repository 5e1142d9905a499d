"""How a flow ended."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from quorabust.core.digests import Digest
from quorabust.core.results import Block, Result
from quorabust.labels.testing import Finding
from quorabust.mix.estimate import Estimate
from quorabust.mix.shift import Shift
from quorabust.results.status import Delivery, held_text
from quorabust.results.versions import Evaluated

RunState = Literal["awaiting_approval", "live", "no_change", "refused", "needs_labels"]


class Outcome(Evaluated, Result):
    """`outcome`, `shift`, `calibration` and `estimate` are what a check found."""

    state: RunState
    message: str
    held: list[Delivery] = []
    to_label: Path | None = None
    rows_to_label: int | None = None
    outcome: Literal["unchanged", "insufficient", "refitted", "needs_labels"] | None = None
    shift: Shift | None = None
    calibration: Finding | None = None
    estimate: Estimate | None = None
    # For the registry: all that a retraining depended on, and the sheet as an artifact.
    inputs: Digest | None = Field(default=None, exclude=True)
    sheet: Digest | None = Field(default=None, exclude=True)

    @property
    def exit_status(self) -> int:
        return 3 if self.state in ("refused", "needs_labels") else 0

    def after(self, news: str) -> "Outcome":
        return self.model_copy(update={"message": f"{news}\n{self.message}".strip()})

    def as_json(self) -> dict[str, Any]:
        findings = self.model_fields_set & {"shift", "calibration", "estimate"}
        always = dict.fromkeys(("version", "candidate", "holdout", "next"))
        return always | super().as_json() | self.model_dump(mode="json", include=findings)

    def blocks(self) -> list[Block]:
        has_basis = self.basis and self.state != "needs_labels"
        return [
            *(self.evaluation_blocks() if self.state != "no_change" else ()),
            self.message,
            f"Its calibration is {self.basis_text}." if has_basis else None,
            held_text(self.held),
        ]
