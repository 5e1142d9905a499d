"""A version's figures, and tables of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ConfigDict

from quorabust.core.results import Block, Fields, Table, cell

# In the order in which they are shown. Each kind has some of them.
METRIC_NAMES = {
    "ndcg_at_10": "NDCG@10",
    "mrr": "MRR",
    "roc_auc": "ROC-AUC",
    "pr_auc": "PR-AUC",
    "accuracy": "Accuracy",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "ece": "ECE",
    "excess_ece": "Excess ECE",
    "slope": "Calibration slope",
    "threshold": "Threshold",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "review_share": "Sent to review",
    "withheld": "Withheld",
    "accuracy_when_answered": "Accuracy when answered",
    "answered_and_right": "Answered and right",
    "other_rejected": "Out of scope and rejected",
    "missed_queries": "Good queries called empty",
    "empty_queries_caught": "Empty queries caught",
}


class Metrics(Fields):
    """A figure that the kind lacks is None. Interval ends, such as `ece_low`, are fields too."""

    model_config = ConfigDict(extra="allow")

    rows: int | float | None = None
    roc_auc: float | None = None
    pr_auc: float | None = None
    accuracy: float | None = None
    log_loss: float | None = None
    brier: float | None = None
    ece: float | None = None
    excess_ece: float | None = None
    threshold: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    withheld: float | None = None
    accuracy_when_answered: float | None = None
    ndcg_at_10: float | None = None
    mrr: float | None = None


def with_interval(value: float | None, ends: Sequence[float] | None) -> str:
    return cell(value) + (f" ({ends[0]:.4f} to {ends[1]:.4f})" if ends else "")


def ends_of(metrics: Mapping[str, Any], name: str) -> tuple[float, float] | None:
    low, high = metrics.get(f"{name}_low"), metrics.get(f"{name}_high")
    return None if low is None or high is None else (low, high)


def metrics_table(columns: Mapping[str, Metrics | None], corner: str = "holdout") -> Block:
    shown = {title: values.as_json() for title, values in columns.items() if values}
    if not shown:
        return None
    present = set().union(*shown.values())
    rows = [
        [name, *(with_interval(v.get(name), ends_of(v, name)) for v in shown.values())]
        for name in METRIC_NAMES
        if name in present
    ]
    if "tp" in present:
        counts = (
            " / ".join(f"{round(v[n], 1):,}" for n in ("tp", "fp", "fn", "tn"))
            for v in shown.values()
        )
        rows.append(["tp / fp / fn / tn", *counts])
    return Table([corner, *shown], rows)
