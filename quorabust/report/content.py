"""What goes into a report, gathered from the registry and the evaluation's own predictions."""

from typing import Any

import numpy as np
import polars as pl

from quorabust.core.arrays import Sample
from quorabust.core.settings import MonitoringSettings
from quorabust.data.tables import get_table, scored
from quorabust.decision.policy import DecisionPolicy
from quorabust.kinds.lookup import get_kind
from quorabust.metrics.assessment import assess, intervals
from quorabust.metrics.auc import pr_auc, roc_auc
from quorabust.metrics.bootstrap import Interval, mean_interval
from quorabust.metrics.probability import ece
from quorabust.metrics.summary import Metrics, at_threshold
from quorabust.mix.shift import Shift
from quorabust.registry import schema as t
from quorabust.registry import views
from quorabust.registry.frozen import load_holdout
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.wording import failed_gates, open_gates, why_stale
from quorabust.report import charts
from quorabust.results.lineage import Lineage
from quorabust.results.metrics import METRIC_NAMES, ends_of
from quorabust.results.status import Status
from quorabust.store import Store

_EXAMPLES = 8
_TRIGGERS = {
    "model": "A new scorer was trained, and every scorer gets a calibration of its own.",
    "query_mix": "The query mix changed, which made the earlier calibration stale.",
    "label_policy": "The label policy changed, which made the earlier calibration stale.",
    "evidence": "Labels from the traffic contradicted the earlier calibration.",
    "labels": "The labelled rows changed, so the map was fitted again.",
    "calibration_method": "The calibration was fitted again with other settings or weights.",
    "decision_policy": "The goal that picks the threshold changed.",
}


def version_content(model: ModelState, store: Store, version: t.Version) -> dict[str, Any]:
    view = views.details(model, version)
    lineage = Lineage(**view)
    content = {
        "v": view,
        "verdict": _verdict(model, version),
        "basis": lineage.basis_text,
        "label_changes": lineage.label_changes,
        "reasons": [_TRIGGERS[trigger] for trigger in version.triggers],
        "audit": lineage.audit,
        "shift": _shift(model, version),
        "events": [e for e in views.history(model) if e.get("version") == version.number],
    }
    # An evaluation that found damaged artifacts scored nothing.
    return content | (_holdout(store, version, view) if view["holdout"] else {"columns": {}})


def _verdict(model: ModelState, version: t.Version) -> dict[str, str]:
    state, evaluation = model.state(version), version.evaluation
    failures = failed_gates(evaluation)
    passed = f"It passed all {len(evaluation.verdicts)} gates."
    if unsure := open_gates(evaluation):
        passed = f"It failed no gate, but {', '.join(unsure)} had too little evidence to tell."
    gates = f"Waived: {failures}" if failures else passed
    if why := why_stale(model, version):
        serving = "Live, but stale" if state == "live" else "Stale: it can't be promoted"
        return {"tone": "bad", "title": serving, "text": why}
    if state in ("refused", "rejected"):
        text = failures if state == "refused" else "An approver rejected it."
        return {"tone": "bad", "title": state.capitalize(), "text": text}
    if state == "superseded":
        return {"tone": "wait", "title": "Superseded", "text": "A newer version takes its place."}
    if state == "awaiting_approval" and model.has_lapsed(evaluation):
        text = "What is live, or the binding, has changed since these figures were measured."
        return {"tone": "wait", "title": "Needs a new evaluation", "text": text}
    tone = {"live": "good", "approved": "good"}.get(state, "wait")
    return {"tone": tone, "title": state.replace("_", " ").capitalize(), "text": gates}


def _shift(model: ModelState, version: t.Version) -> Shift | None:
    """The last move to this version's mix before it was made."""
    moves = [
        change.check
        for change in model.every(t.MixChange)
        if change.query_mix == version.calibration.query_mix and change.check.at <= version.at
    ]
    return (
        Shift(**moves[-1].report) if moves and moves[-1].verdict in ("moved", "restored") else None
    )


def _holdout(store: Store, version: t.Version, view: views.View) -> dict[str, Any]:
    evaluation, kind = version.evaluation, get_kind(view["kind"])
    predictions = get_table(store, evaluation.predictions)
    policy = store.get_record(version.decision_digest, DecisionPolicy)
    subjects = {
        "version": (f"Version {version.number}", view["holdout"]),
        "live": (f"Live then (version {view['compared_with']})", view["live_holdout"]),
        "control": ("Control", view["control"]),
    }
    columns = {
        title: _with_intervals(predictions.filter(subject=name), measured)
        for name, (title, measured) in subjects.items()
        if measured
    }
    ours = predictions.filter(subject="version")
    raw, served = (scored(ours, ours[name].to_numpy()) for name in ("raw", "prob"))
    event = kind.outcomes.event
    with charts.styled():
        pictures = {
            "before": charts.reliability_diagram(raw, charts.GREY, event),
            "after": charts.reliability_diagram(served, charts.BLUE, event),
            "threshold": charts.threshold_charts(served, policy, kind.outcomes),
            "speed": charts.quality_and_speed(view["contenders"], view["scorer"]["hash"]),
        }

    holdout = load_holdout(store, evaluation.weighting)
    label = kind.label_type.truth.alias("label")
    rows = holdout.select(label, texts=pl.concat_list(kind.shown).list.drop_nulls()).hstack(ours)
    # Rows that the current mix has all but weighted away would mislead as examples.
    rows = rows.filter(pl.col("weight") > 0.1)
    right = pl.col("says").eq_missing(pl.col("label"))
    errors = rows.filter(~right & pl.col("says").is_not_null())
    errors = errors.sort((pl.col("prob") - pl.col("positive")).abs(), descending=True)
    live = predictions.filter(subject="live").select("at", live="prob", live_says="says")
    flips = rows.join(live, on="at").filter(pl.col("says").ne_missing(pl.col("live_says")))
    flips = flips.sort((pl.col("prob") - pl.col("live")).abs(), "at", descending=True)
    return {
        "columns": columns,
        "charts": pictures,
        "raw_ece": ece(raw),
        "errors": errors.head(_EXAMPLES).to_dicts(),
        "flips": flips.head(_EXAMPLES).to_dicts(),
        "flips_right": flips.select(
            right.cast(pl.Float64).dot("weight") / pl.col("weight").sum()
        ).item(),
    }


def _with_intervals(answers: pl.DataFrame, measured: views.View) -> dict[str, Any]:
    """Each figure, with its interval if it is one of a probability and its outcome alone."""

    def measure(rows: Sample) -> Metrics:
        if "f1" not in measured:
            return {**assess(rows), "accuracy": rows.mean(rows.labels)}
        decisions = at_threshold(rows, measured["threshold"])
        rates = {name: decisions[name] for name in ("precision", "recall", "f1", "accuracy")}
        return {**assess(rows), "pr_auc": pr_auc(rows), **rates}

    sample = scored(answers, answers["prob"].to_numpy())
    spans = intervals(sample, measure) | {
        "log_loss": mean_interval(sample, answers["loss"].to_numpy())
    }
    if (
        "served" in answers.columns
        and "f1" in measured
        and not answers["served"].equals(answers["prob"])
    ):
        ordered = scored(answers, answers["served"].to_numpy())
        spans |= intervals(ordered, lambda rows: {"roc_auc": roc_auc(rows), "pr_auc": pr_auc(rows)})
    # Resampling flatters a rate of few rows, so the recorded intervals take its place.
    spans |= {
        name: Interval(measured[name], *ends)
        for name in METRIC_NAMES
        if (ends := ends_of(measured, name))
    }
    return {
        name: _figure(measured.get(name), spans.get(name))
        for name in METRIC_NAMES
        if name in measured or name == "slope"
    }


def _figure(value: float | None, span: Interval | None) -> dict[str, str]:
    if span:
        return {"value": f"{span.value:.3f}", "span": f"{span.low:.3f} to {span.high:.3f}"}
    return {"value": "undefined" if value is None else f"{value:.3f}", "span": ""}


def history_content(model: ModelState, limits: MonitoringSettings) -> dict[str, Any]:
    model.version()
    versions, events = views.listing(model), views.history(model)
    promoted = {event["version"] for event in events if event["action"] == "promote"}
    numbers = [version["version"] for version in versions]
    refits = [version["triggers"] != ["model"] for version in versions]
    with charts.styled():
        pictures = {
            name: charts.metric_history(
                numbers,
                [version["holdout"].get(name) for version in versions],
                refits,
                np.isin(numbers, list(promoted)).tolist(),
            )
            for name in dict.fromkeys(name for version in versions for name in version["holdout"])
        }
    return {
        "status": (status := views.status(model, limits)),
        "basis": Status(**status).basis_text,
        "versions": versions,
        "events": events,
        "charts": pictures,
    }
