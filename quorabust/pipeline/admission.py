"""The three ways in which labels arrive, and what each must get past before it is used."""

from dataclasses import replace

import polars as pl

from quorabust.core.digests import Digest
from quorabust.core.errors import Refused
from quorabust.core.roles import MIN_COMPONENTS
from quorabust.data.features import feature_names
from quorabust.data.tables import get_table
from quorabust.datasets.judgements import mark, with_outcome
from quorabust.datasets.rescoring import stamped
from quorabust.labels.testing import Finding, against_arrivals
from quorabust.mix.sample import draw
from quorabust.neural.vector_cache import VectorCache, cached_vectors
from quorabust.pipeline.delivering import Admitted, Batch, claims_of, deliver
from quorabust.pipeline.given import (
    UNDESIGNED,
    given_so_far,
    policies_of,
    without_withheld,
)
from quorabust.pipeline.requests import answered_request, in_pool, open_request
from quorabust.pipeline.run import Run
from quorabust.registry import schema as t
from quorabust.registry.deliveries import held
from quorabust.registry.frozen import load_ledger
from quorabust.registry.life_cycle import ModelState
from quorabust.results.outcome import Outcome
from quorabust.versions.predictor import Predictor

_MOSTLY = 0.9


def admit_for_refit(run: Run, batch: Batch) -> Admitted:
    """Labels that a person hands over as the traffic's."""
    with run.workspace.consulting() as model:
        rows = _marked(run, model, batch)
        if declined := _not_todays(model, batch, rows) or _seen_under_another(model, batch, rows):
            return Admitted(Finding.skipped("no label counts today"), declined)
        if (request := answered_request(model, run.workspace.store, rows)) is None:
            _require_some_new_questions(run, model, rows)
        is_tested = not model.stale(model.subject)
    return deliver(run, batch, rows, is_tested, request)


def admit_from_check(run: Run, batch: Batch, request: t.LabelRequest | None) -> Admitted:
    """Labels on traffic that has just been compared with the mix, or that answer a `request`."""
    with run.workspace.consulting() as model:
        rows, version = _marked(run, model, batch), model.subject
        if declined := _not_todays(model, batch, rows):
            return Admitted(Finding.skipped("no label counts today"), declined)
        rows = _without_copies(run, version, rows)
        # It is no news that a stale version fails on the very labels that were asked for.
        is_tested = model.stale(version) in ([], [] if request else ["query_mix"])
    return deliver(run, batch, rows, is_tested, request, is_traffic=True)


def screen_arrivals(run: Run, batch: Batch) -> Finding | None:
    """Hold the sources' new rows if they contradict the live version. None if there are none."""
    store = run.workspace.store
    with run.workspace.consulting() as model:
        if model.head is None or model.latest(t.Version) is None:
            return None
        rows = batch.rows.join(load_ledger(store, model.head).rows, on="row", how="anti")
        if (given := given_so_far(model, store)) is not None:
            kept = given.join(_in_no_use(model), on="given", how="anti")
            rows = without_withheld(model, rows, given).join(kept, on="row", how="anti")
        if rows.is_empty():
            return None
        rows = _marked(run, model, replace(batch, rows=rows.sort("row")))
        request, is_current = open_request(model), not model.stale(model.subject)
        asked = in_pool(store, request, rows) if request else None
        if asked is None or asked.sum() < MIN_COMPONENTS:
            asked = pl.repeat(False, len(rows), eager=True)
        # A sheet may be added to the sources. A stale version is expected to fail on that.
        on_trial = rows if is_current else rows.filter(~asked)
        finding = _test_arrivals(run, model, on_trial)
    is_held = finding.verdict == "fail"
    if asked.any() and not (is_held and is_current):
        deliver(run, batch, rows.filter(asked), is_current, request)
    if is_held:
        deliver(run, batch, on_trial, is_tested=False, held_for=finding.sentence)
    return finding


def _in_no_use(model: ModelState) -> pl.DataFrame:
    ids = [each.id for each in model.every(t.Delivery) if each.use in ("held", "none")]
    return pl.DataFrame({"given": ids}, schema={"given": pl.Int64})


def _marked(run: Run, model: ModelState, batch: Batch) -> pl.DataFrame:
    rows = stamped(mark(batch.rows, policies_of(model), batch.flag), run.kind.external_version)
    return rows.with_columns(count=pl.lit(1, pl.Int64), learns=False, **UNDESIGNED)


def _not_todays(model: ModelState, batch: Batch, rows: pl.DataFrame) -> str:
    policies = policies_of(model)
    if rows.select(policies.counts_today().any()).item():
        return ""
    return (
        f"No row of {batch.name} is marked as judged under {policies.current}, so it was not used. "
        "If its rows were, say so with --label-policy or a label_policy column."
    )


def _seen_under_another(model: ModelState, batch: Batch, rows: pl.DataFrame) -> str:
    """The very same file can't have been judged again."""
    loads = [
        (split.run_id, model.db.get_one(t.Audit, key).ingest.snapshot_digest, split.policy)
        for split in model.every(t.Split)
        for key in (split.audit_key, split.given_audit_key)
        if key
    ]
    refits = (each for each in model.every(t.Delivery) if each.run.flow == "recalibrate")
    loads += [(each.run_id, each.snapshot, each.policy) for each in refits]
    same = [(run_id, policy.value) for run_id, digest, policy in loads if digest == batch.snapshot]
    if not same or rows["label_policy"].count():
        return ""
    then, today = min(same, key=lambda load: load[0])[1], policies_of(model).current
    if then == today or (rows["graded"].all() and then.standard == today.standard):
        return ""
    return (
        f"{batch.name} has the very labels that were first loaded under {then}, so they were not "
        f"taken as judged again under {today}."
    )


def _require_some_new_questions(run: Run, model: ModelState, rows: pl.DataFrame) -> None:
    """Rows that nearly all repeat a training question are training data, and no traffic."""
    shared = int(load_ledger(run.workspace.store, model.head).touch_training(rows).sum())
    if shared >= _MOSTLY * len(rows) and len(rows) - shared < 2 * MIN_COMPONENTS:
        raise Refused(
            f"{shared:,} of the {len(rows):,} given rows share a question with training data, "
            f"which leaves {len(rows) - shared:,}: too few to refit on. If traffic is like that, "
            "check it, and label the rows that are asked for.",
            model.step("check", "traffic"),
        )


def _without_copies(run: Run, version: t.Version, rows: pl.DataFrame) -> pl.DataFrame:
    """Rows that a version was built on verify nothing, unless they have been judged afresh."""
    usable = get_table(run.workspace.store, version.weighting.split.audit.usable, ["row", "label"])
    known = rows.join(usable, on="row", how="semi")
    changed = known.join(usable, on=["row", "label"], how="anti")
    is_afresh = len(changed) > 0.01 * len(known)
    return rows if is_afresh else rows.join(known, on="row", how="anti", maintain_order="left")


def _test_arrivals(run: Run, model: ModelState, rows: pl.DataFrame) -> Finding:
    """They may be like the traffic, or like the sources so far. Only if neither are they held."""
    if (live := model.live) is None:
        return Finding.skipped("no version is live")
    if {"scorer", "label_policy"} & set(model.stale(live)) or (
        live.training.scorer.external_version not in (None, run.kind.external_version)
    ):
        return Finding.skipped(f"version {live.number} is for other scores or labels")
    if run.is_damaged(live):
        return Finding.skipped(f"version {live.number} is damaged")
    predictor = Predictor.load(run.workspace.store, live.digest)
    rows = with_outcome(rows, policies_of(model)).filter("current")
    if names := live.training.split.label_set:  # a new label is a change of the label set
        rows = rows.filter(pl.col("label").is_in([*names, run.settings.intents.other_label]))
    if rows.is_empty() or not {*(predictor.kind.features or ())} <= {*feature_names(rows)}:
        return Finding.skipped(f"version {live.number} can't be held to any of these labels")
    rows = draw([rows], run.kind, 4 * run.kind.mix_rows).with_columns(weight=1.0)
    rows = rows.with_columns(group=run.kind.unit.groups(rows))
    served = predictor.calibration
    for calibration in (served, *([served.before_traffic] if served.from_traffic else [])):
        with cached_vectors(VectorCache(run.workspace.store)):
            claims = claims_of(replace(predictor, calibration=calibration), rows)
        found = against_arrivals(claims, served.effective_rows, run.settings.gates, live.number)
        if found.verdict != "fail":
            break
    return found


def _batch(run: Run, audit_key: Digest, policy: str | None) -> Batch:
    with run.workspace.consulting() as model:
        audit = model.db.get_one(t.Audit, audit_key)
        rows = get_table(run.workspace.store, audit.usable)
        return Batch(rows, audit.ingest.sources, audit.ingest.snapshot_digest, policy)


def admit(run: Run, audit_key: Digest, policy: str | None) -> Admitted:
    admitted = admit_for_refit(run, _batch(run, audit_key, policy))
    run.report(f"labels: {admitted.rows:,} are new. {admitted.finding.sentence}")
    return admitted


def screen(run: Run, audit_key: Digest, policy: str | None) -> Outcome | None:
    """An outcome, if these very sources have brought a delivery that waits for a person."""
    with run.workspace.consulting() as model:
        snapshot = model.db.get_one(t.Ingest, audit_key).snapshot_digest
        is_news = model.head and model.head.audit.ingest.snapshot_digest != snapshot
    if is_news and (finding := screen_arrivals(run, _batch(run, audit_key, policy))):
        run.report(f"arrivals: {finding.sentence}")
    with run.workspace.consulting() as model:
        delivery = next((each for each in held(model) if each.snapshot == snapshot), None)
        if delivery is None:
            return None
        message = (
            f"The {delivery.rows:,} new rows are held as delivery {delivery.id}, and are in no "
            f"role. {delivery.held_for} They may be today's truth (current), a biased feed that "
            "can still teach (train), or a broken export (none). Only a person knows."
        )
        step = model.step("use_delivery", "use", delivery=delivery.id)
        return Outcome(state="refused", message=message, next=step)
