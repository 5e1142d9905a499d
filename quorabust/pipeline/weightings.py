"""The labelled rows are weighted to the current query mix, or found wanting."""

import numpy as np
import polars as pl
import sqlalchemy as sa

from quorabust.core.roles import HELD_OUT, IN_TRAFFIC
from quorabust.data.tables import get_table, put_table, write_csv
from quorabust.datasets.freeze import role_summary
from quorabust.pipeline.observing import is_from_sources
from quorabust.pipeline.requests import offer, sheet
from quorabust.pipeline.run import Run
from quorabust.pipeline.weighing import Weigher
from quorabust.registry import schema as t
from quorabust.registry.records import add
from quorabust.results.outcome import Outcome


def weigh(run: Run, split_id: int) -> int | Outcome:
    """The weighting that every later stage stands on, or the labels that are needed first."""
    weighting_id = _weighting(run, split_id)
    with run.workspace.consulting() as model:
        weighting = model.db.get_one(t.Weighting, weighting_id)
        lacking, traffic, support = weighting.lacking, weighting.traffic, weighting.support
        # Judging rows again is no help to sources that are simply too small.
        old = weighting.split.leftovers["held_out_under_old_policy"]
        can_ask = bool(old or model.evidence or not is_from_sources(model, weighting.query_mix))
    if lacking:
        return _labels_needed(run, lacking, can_ask)
    if traffic:
        run.report(
            f"weigh: {traffic.rows:,} labels of the traffic decide, and are judged out of fold"
        )
        offer(run)
    elif weighting.weights:
        sizes = ", ".join(
            f"{role} {found['effective_rows']:,.0f}" for role, found in support.items()
        )
        run.report(f"weigh: the held-out roles are reweighted; effective rows: {sizes}")
    return weighting_id


def _weighting(run: Run, split_id: int) -> int:
    store = run.workspace.store
    with run.workspace.consulting() as model:
        split, change, evidence = (
            model.db.get_one(t.Split, split_id),
            model.mix_change,
            model.evidence,
        )
        assert change, "a model's first run sets its mix before weighing"
        same = sa.select(t.Weighting.id).filter_by(split_id=split_id, query_mix=change.query_mix)
        if earlier := model.db.scalar(same):
            return earlier
        found = Weigher(run, model, split, change.mix).weigh()
        frozen = pl.concat(get_table(store, split.role(r).artifact, ["weight"]) for r in HELD_OUT)
    is_reweighted = not np.array_equal(found.held_out["weight"], frozen["weight"])
    weights = put_table(store, found.held_out.select("role", "weight")) if is_reweighted else None
    sample = None if found.traffic is None else put_table(store, found.traffic)
    with run.workspace.writing(weights, sample) as model:
        if earlier := model.db.scalar(same):
            return earlier
        weighting = t.Weighting(
            split_id=split_id,
            query_mix=change.query_mix,
            weights=weights,
            uncovered_share=found.uncovered_share,
            support={name: each.model_dump() for name, each in found.support.items()},
            evidence=evidence,
            shares=found.shares,
            lacking=found.lacking,
        )
        if found.traffic is not None:
            summary = role_summary(found.traffic, run.kind, len(found.traffic)).model_dump()
            name = f"traffic {change.query_mix[:12]}"
            role = t.Role(split_id=split_id, name=name, artifact=sample, **summary)
            weighting.traffic_id = add(model.db, role).id
            weighting.traffic_labels = int(found.traffic[IN_TRAFFIC].sum())
            weighting.labelled_at = found.labelled_at
        return add(model.db, weighting).id


def _labels_needed(run: Run, why: str, can_ask: bool) -> Outcome:
    if can_ask:
        offer(run)
    with run.workspace.consulting() as model:
        rows = sheet(model, run.workspace.store, run.settings.mix) if can_ask else None
        has_version = model.latest(t.Version) is not None
    if rows is None and has_version and can_ask:
        message = (
            f"{why}\nThere are no rows to draw from. Check a file of recent traffic, or set "
            "serving.traffic_sample so that `check served:` has some text."
        )
        return Outcome(state="needs_labels", message=message, next=model.step("check", "traffic"))
    if rows is None:
        message = f"{why} Add labelled rows, with questions that the model hasn't met."
        return Outcome(state="needs_labels", message=message, next=model.step("run", "sources"))
    artifact = put_table(run.workspace.store, rows)
    with run.workspace.writing(artifact):
        pass  # named now, so that `gc` leaves it for the outcome
    path = run.settings.home / "to-label" / f"{model.name}-{artifact[:8]}.csv"
    if not path.exists():  # someone may be filling it in
        write_csv(rows, path)
    return Outcome(
        state="needs_labels",
        message=f"{why}\nLabel the {len(rows):,} rows in {path}"
        + ("" if has_version else "\nThen add that file to the sources."),
        next=model.step("recalibrate", "labels") if has_version else model.step("run", "sources"),
        to_label=path,
        rows_to_label=len(rows),
        sheet=artifact,
    )
