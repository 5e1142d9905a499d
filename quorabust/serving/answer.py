"""What a caller gets back. Each kind adds its own decisions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from quorabust.core.digests import Digest
from quorabust.kinds.scorer import Explanation

ThresholdSource = Literal["request", "artifact", "environment", "default"]


@dataclass(frozen=True, kw_only=True)
class Answer:
    """`calibrated_probs` is None when the evidence picked the identity map."""

    probs: list[float]
    raw_probs: list[float]
    calibrated_probs: list[float] | None
    probability_source: Literal["raw", "calibrated"]
    decision_threshold: float
    decision_threshold_source: ThresholdSource
    version: int | None
    version_hash: Digest
    stale: bool | None
    request_id: str
    explanations: list[Explanation] | None

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """The kind, and so the other fields, is known only once a version is loaded."""
