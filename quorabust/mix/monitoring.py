"""What a version's probabilities say about traffic, and what labels on it say about them."""

import polars as pl
from pydantic import BaseModel

from quorabust.arrays import Sample
from quorabust.data.graph import QuestionGraph
from quorabust.promotion.quality import is_calibrated
from quorabust.promotion.verdicts import Verdict
from quorabust.serving.predictor import Predictor
from quorabust.settings import GateSettings


class Estimate(BaseModel, frozen=True):
    marked_share: float
    precision: float | None
    recall: float
    assumes: str = (
        "that the version is calibrated on this traffic; a stale or miscalibrated one voids it"
    )

    def __str__(self) -> str:
        precision = "undefined" if self.precision is None else f"{self.precision:.3f}"
        return (
            f"Estimated precision {precision} and recall {self.recall:.3f}, marking "
            f"{self.marked_share:.1%} of rows. This assumes {self.assumes}."
        )


def estimate(predictor: Predictor, traffic: pl.DataFrame) -> Estimate:
    """If probabilities are true, their sum over any rows is the positives expected there."""
    probabilities = predictor.score(traffic)[1]
    marked = probabilities[probabilities >= predictor.decision.threshold]
    return Estimate(
        marked_share=len(marked) / len(traffic),
        precision=marked.mean() if len(marked) else None,
        recall=marked.sum() / probabilities.sum(),
    )


def check_calibration(predictor: Predictor, labelled: pl.DataFrame, gates: GateSettings) -> Verdict:
    groups = QuestionGraph.of(labelled).row_components()
    sample = Sample.of(predictor.score(labelled)[1], labelled["positive"].to_numpy(), None, groups)
    return is_calibrated(sample, predictor.calibration.effective_rows, gates)
