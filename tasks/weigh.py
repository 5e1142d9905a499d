"""The held-out roles are weighted to the current query mix, or found wanting."""

import polars as pl
import sqlalchemy as sa

from quorabust.data.roles import HELD_OUT
from quorabust.data.tables import get_table, put_table, write_csv
from quorabust.mix.labelling import Support, rows_to_label, shortfall
from quorabust.mix.weights import Reweighting, reweight
from quorabust.registry import schema as t
from quorabust.registry.frozen import load_ledger
from quorabust.registry.model_state import ModelState
from quorabust.registry.records import add
from quorabust.tasks.freeze import SplitRef
from quorabust.tasks.stage import Outcome, Run, report, stage


@stage
def weigh(run: Run, split: SplitRef) -> int | Outcome:
    """The weighting that every later stage stands on, or the labels that are needed first."""
    weighting_id = _weighting(run, split.id)
    with run.workspace.reading() as model:
        weighting = model.db.get_one(t.Weighting, weighting_id)
        support = {role: Support(**found) for role, found in weighting.support.items()}
        if outcome := _labels_needed(run, model, weighting, support, split.declined):
            return outcome
    if split.declined:
        report(f"freeze: {split.declined}")
    if weighting.weights:
        sizes = ", ".join(f"{role} {s.effective_rows:,.0f}" for role, s in support.items())
        report(f"weigh: reweighted to the current mix; effective rows: {sizes}")
    return weighting_id


def _weighting(run: Run, split_id: int) -> int:
    store = run.workspace.store
    with run.workspace.reading() as model:
        split, change = model.db.get_one(t.Split, split_id), model.mix_change
        assert change, "a model's first run sets its mix before weighing"
        same = sa.select(t.Weighting.id).filter_by(split_id=split_id, query_mix=change.query_mix)
        if earlier := model.db.scalar(same):
            return earlier
        labelled = pl.concat(
            get_table(store, split.role(name).artifact).with_columns(role=pl.lit(name))
            for name in HELD_OUT
        )
        nothing_to_do = _is_drawn_from(change, split) or labelled.is_empty()
        mix = None if nothing_to_do else get_table(store, change.mix.sample)
    result = Reweighting(None, 0.0) if mix is None else reweight(labelled, mix, run.kind)
    weights = None
    if result.weights is not None:
        labelled = labelled.with_columns(weight=pl.Series(result.weights))
        weights = put_table(store, labelled.select("role", "weight"))
    support = {name: Support.of(labelled.filter(role=name)).model_dump() for name in HELD_OUT}
    with run.workspace.writing(weights) as model:
        weighting = t.Weighting(
            split_id=split_id,
            query_mix=change.query_mix,
            weights=weights,
            uncovered_share=result.uncovered_share,
            support=support,
        )
        return model.db.scalar(same) or add(model.db, weighting).id


def _is_drawn_from(change: t.MixChange, split: t.Split) -> bool:
    """A mix that is a sample of exactly these rows can't differ from them."""
    origin = change.check.split
    return (
        change.check.verdict == "first"
        and origin is not None
        and (origin.audit_key, split.all_given) == (split.audit_key, None)
        and not split.leftovers["held_out_under_old_policy"]
    )


def _labels_needed(
    run: Run, model: ModelState, weighting: t.Weighting, support: dict[str, Support], declined: str
) -> Outcome | None:
    store, split, policy = run.workspace.store, weighting.split, weighting.split.policy
    too_few, old = shortfall(support, run.kind), split.leftovers["held_out_under_old_policy"]
    uncovered = weighting.uncovered_share > run.settings.mix.max_uncovered_share
    if not (too_few or uncovered):
        return None
    if too_few and old:
        why = f"{old:,} held-out rows were not judged under {policy.value}. {too_few}"
        pool = get_table(store, split.unused).filter(reason="old_policy")
    elif uncovered or (too_few and weighting.weights):
        unlike = round(weighting.uncovered_share * weighting.mix.rows)
        why = (
            f"{weighting.uncovered_share:.0%} of the current query mix ({unlike:,} of "
            f"{weighting.mix.rows:,} sampled rows) is unlike anything labelled."
            if uncovered
            else f"Too few labelled rows resemble the current query mix. {too_few}"
        )
        labelled = [get_table(store, split.role(name).artifact, ["row"]) for name in HELD_OUT]
        pool = get_table(store, weighting.mix.sample)
        pool = pool.join(pl.concat(labelled), on="row", how="anti", maintain_order="left")
    else:
        why, pool = f"There are too few labelled rows. {too_few}", None
    message = f"{declined} {why}".strip()
    wanted = run.settings.mix.rows_to_label
    rows = None
    if pool is not None:
        rows = rows_to_label(pool, load_ledger(store, split), run.kind, policy.name, wanted)
    if rows is None or rows.is_empty():
        message += " Add labelled rows, with questions that the model hasn't met."
        return Outcome(state="needs_labels", message=message, next=model.command("run SOURCE"))
    return _request(run, model, message, rows)


def _request(run: Run, model: ModelState, why: str, rows: pl.DataFrame) -> Outcome:
    artifact = put_table(run.workspace.store, rows)
    with run.workspace.writing(artifact):
        pass  # named now, so that `gc` leaves it for the outcome
    path = run.settings.home / "to-label" / f"{model.name}-{artifact[:8]}.csv"
    if not path.exists():  # someone may be filling it in
        write_csv(rows, path)
    step = "recalibrate --labels FILE" if model.latest(t.Version) else "run SOURCE FILE"
    return Outcome(
        state="needs_labels",
        message=f"{why}\nLabel the {len(rows):,} rows in {path}",
        next=model.command(step),
        details={"to_label": str(path), "rows_to_label": len(rows)},
        rows_to_label=artifact,
    )
