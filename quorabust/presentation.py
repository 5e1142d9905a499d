"""Views as plain text, for the terminal and for a run's summary in Prefect."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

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
HEADLINES = (
    ("ndcg_at_10", "mrr", "log_loss", "ece"),
    ("accuracy", "log_loss", "ece", "withheld"),
    ("roc_auc", "log_loss", "ece", "f1"),
)


def headline(metrics: Mapping[str, Any]) -> dict[str, Any]:
    names = next((names for names in HEADLINES if metrics.keys() >= set(names)), ())
    return {name: metrics[name] for name in names}


def cell(value: object) -> str:
    if value is None or value == []:
        return "-"
    if isinstance(value, float):
        return f"{value:.4f}"
    if isinstance(value, list):
        return ", ".join(map(cell, value))
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    text = " ".join(str(value).split())
    is_digest = len(text) == 64 and not text.strip("0123456789abcdef")
    return text[:12] if is_digest else text


def with_interval(value: float | None, ends: Sequence[float] | None) -> str:
    return cell(value) + (f" ({ends[0]:.4f} to {ends[1]:.4f})" if ends else "")


def ends_of(metrics: Mapping[str, Any], name: str) -> tuple[float, float] | None:
    low, high = metrics.get(f"{name}_low"), metrics.get(f"{name}_high")
    return None if low is None or high is None else (low, high)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[cell(value) for value in row] for row in rows]
    if any(header):
        lines.insert(0, list(header))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(text.ljust(width) for text, width in zip(line, widths, strict=True)).rstrip()
        for line in lines
    )


def paragraphs(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))


def next_step(command: str | None) -> str | None:
    return f"Next: {command}" if command else None


def metrics_table(
    columns: Mapping[str, Mapping[str, Any] | None], corner: str = "holdout"
) -> str | None:
    shown = {title: values for title, values in columns.items() if values}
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
    return table([corner, *shown], rows)


def comparison(view: Mapping[str, Any]) -> str | None:
    return metrics_table(
        {
            f"version {view['version']} ({view['candidate']})": view["holdout"],
            f"live (version {view.get('compared_with')})": view.get("live_holdout"),
            "control": view.get("control"),
        },
        "traffic's labels" if view.get("judged_on") == "traffic" else "holdout",
    )


def gates_table(gates: Sequence[Mapping[str, Any]]) -> str:
    rows = ([g["verdict"].replace("fail", "FAIL"), g["gate"], g["sentence"]] for g in gates)
    return table([], rows)


def basis_text(view: Mapping[str, Any]) -> str:
    if view["basis"] == "assumed":
        return "assumed, and not verified by labels from its traffic"
    count, date = view["verified_labels"], view["verified_at"][:10]
    return f"verified by {count:,} of its traffic's labels, on {date}"


def label_changes_text(changes: Mapping[str, Sequence[str]] | None) -> str | None:
    parts = [
        f"{change} {', '.join(map(repr, names[:10]))}"
        + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")
        for change, names in (changes or {}).items()
        if names
    ]
    return f"The label set has changed: {'; '.join(parts)}." if parts else None


def held_text(held: Sequence[Mapping[str, Any]]) -> str:
    return "\n".join(
        f"Delivery {each['id']} ({each['rows']:,} rows, {each['at'][:10]}) is held: choose "
        "current, train or none."
        for each in held
    )


def outcome_text(outcome: Mapping[str, Any]) -> str:
    news = outcome["state"] != "no_change"
    return paragraphs(
        comparison(outcome) if news else None,
        gates_table(outcome.get("gates", [])) if news else None,
        outcome.get("decision_note") if news else None,
        label_changes_text(outcome.get("label_changes")) if news else None,
        outcome["message"],
        f"Its calibration is {basis_text(outcome)}."
        if "basis" in outcome and outcome["state"] != "needs_labels"
        else None,
        held_text(outcome.get("held", [])),
        next_step(outcome["next"]),
    )
