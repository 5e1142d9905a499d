"""What a version's probabilities say about traffic, and what labels on it say about them."""

import polars as pl
from pydantic import BaseModel

from quorabust.arrays import Bools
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
    scores = predictor.score(traffic)
    marked = scores.probs[predictor.says(scores).astype(bool)]
    return Estimate(
        marked_share=len(marked) / len(traffic),
        precision=marked.mean() if len(marked) else None,
        recall=marked.sum() / scores.probs.sum(),
    )


def check_calibration(
    predictor: Predictor, traffic: pl.DataFrame, labelled: Bools, gates: GateSettings
) -> Verdict:
    """All of the traffic is scored, since a query's unlabelled rows bear on its labelled ones."""
    groups = QuestionGraph.of(traffic).row_components()
    rows = traffic.with_columns(weight=1.0, group=pl.Series(groups))
    judged = predictor.outcomes.judge(rows.filter(labelled), predictor.score(rows)[labelled])
    return is_calibrated(judged.sample, predictor.calibration.effective_rows, gates)
