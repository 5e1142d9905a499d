"""What a version's probabilities say about traffic."""

from pydantic import BaseModel

from quorabust.core.arrays import Bools, Floats


class Estimate(BaseModel, frozen=True):
    marked_share: float
    precision: float | None
    recall: float
    assumes: str = "that the version is calibrated on this traffic, which only labels can show"

    def __str__(self) -> str:
        precision = "undefined" if self.precision is None else f"{self.precision:.3f}"
        return (
            f"Estimated precision {precision} and recall {self.recall:.3f}, marking "
            f"{self.marked_share:.1%} of rows. This assumes {self.assumes}."
        )


def estimate(probs: Floats, is_marked: Bools) -> Estimate:
    """If probabilities are true, their sum over any rows is the positives expected there."""
    marked = probs[is_marked]
    return Estimate(
        marked_share=len(marked) / len(probs),
        precision=marked.mean() if len(marked) else None,
        recall=marked.sum() / probs.sum(),
    )
