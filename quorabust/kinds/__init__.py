"""Kinds of model. Other layers know a kind only through `Kind`, or its `Display`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Display:
    """How a kind's records read. It is apart from `Kind`, so that `status` needn't import NumPy."""

    headline: tuple[str, ...]
    has_named_labels: bool = False
    threshold_names: tuple[str, ...] = ("threshold",)


DISPLAYS = {
    "pairs": Display(("roc_auc", "log_loss", "ece", "f1")),
    "intents": Display(
        ("accuracy", "log_loss", "ece", "withheld"), True, ("threshold", "min_confidence")
    ),
    "rankings": Display(("ndcg_at_10", "mrr", "log_loss", "ece")),
}
