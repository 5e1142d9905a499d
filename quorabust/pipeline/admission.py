"""New labels are tested against the version in service before anything is built on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import sqlalchemy as sa

from quorabust.arrays import Sample
from quorabust.data.features import feature_names
from quorabust.data.graph import independent_groups
from quorabust.data.judgements import latest_judgements, mark, with_outcome
from quorabust.data.keys import lots
from quorabust.data.rescoring import stamped
from quorabust.data.roles import MIN_COMPONENTS
from quorabust.data.tables import get_table, put_table
from quorabust.digests import Digest
from quorabust.errors import Refused
from quorabust.kinds.kind import Kind
from quorabust.labels.sampling import label_count, placed, spans_the_scores, weighted
from quorabust.labels.testing import Finding, against_arrivals, against_traffic
from quorabust.mix.sample import as_mix, draw
from quorabust.neural.vector_cache import VectorCache, cached_vectors
from quorabust.pipeline.given import (
    UNDESIGNED,
    given_so_far,
    policies_of,
    standing,
    without_withheld,
)
from quorabust.pipeline.observing import Observer
from quorabust.pipeline.requests import open_request
from quorabust.pipeline.run import Run
from quorabust.registry import schema as t
from quorabust.registry.deliveries import record_evidence
from quorabust.registry.frozen import load_ledger
from quorabust.registry.model_state import ModelState
from quorabust.registry.records import add, add_once
from quorabust.serving.predictor import Predictor

# So many of a mix's labels only ever judge. Scorers learn from this share of those beyond.
_PLENTY, _LEARNING_SHARE = 1000, 0.65
_MOSTLY = 0.9
_CHANCE_REPEATS = 3
# Keeps these lots apart from others that are drawn on the same keys.
_LEARNING = 1


@dataclass(frozen=True)
class Batch:
    """Audited rows that came together. `flag` is the label policy that they were said to follow."""

    rows: pl.DataFrame
    sources: Sequence[str]
    snapshot: Digest
    flag: str | None = None

    @property
    def name(self) -> str:
        return ", ".join(self.sources)


@dataclass(frozen=True)
class Admitted:
    """`note` says why labels were not taken, or not for today's mix."""

    finding: Finding
    note: str = ""
    rows: int = 0

    @property
    def news(self) -> str:
        said = "" if self.finding.verdict == "skipped" else self.finding.sentence
        return f"{said}\n{self.note}".strip()


def admit_for_refit(run: Run, batch: Batch) -> Admitted:
    """Labels that a person hands over as the traffic's."""
    with run.workspace.reading() as model:
        rows = _marked(run, model, batch)
        if declined := _not_todays(model, batch, rows) or _seen_under_another(model, batch, rows):
            return Admitted(Finding.skipped("no label counts today"), declined)
        is_asked = was_asked_for(run, model, rows)
        if not is_asked:
            _require_some_new_questions(run, model, rows)
        is_tested = not model.stale(model.subject)
    return _deliver(run, batch, rows, is_tested, is_of_the_mix=is_asked)


def admit_from_check(run: Run, batch: Batch, is_sheet: bool) -> Admitted:
    """Labels that came with traffic, which has just been compared with the mix."""
    with run.workspace.reading() as model:
        rows, version = _marked(run, model, batch), model.subject
        if declined := _not_todays(model, batch, rows):
            return Admitted(Finding.skipped("no label counts today"), declined)
        rows = _without_copies(run, version, rows)
        # A sheet answers a request for labels, so it is no news that a stale version fails on it.
        is_tested = model.stale(version) in ([], [] if is_sheet else ["query_mix"])
    return _deliver(run, batch, rows, is_tested, is_of_the_mix=True)


def screen_arrivals(run: Run, batch: Batch) -> Finding | None:
    """Hold the sources' new rows if they contradict the live version. None if there are none."""
    store = run.workspace.store
    with run.workspace.reading() as model:
        if model.head is None or model.latest(t.Version) is None:
            return None
        rows = batch.rows.join(load_ledger(store, model.head).rows, on="row", how="anti")
        if (given := given_so_far(model, store)) is not None:
            kept = given.join(_in_no_use(model), on="given", how="anti")
            rows = without_withheld(model, rows, given).join(kept, on="row", how="anti")
        if rows.is_empty():
            return None
        rows = _marked(run, model, replace(batch, rows=rows.sort("row")))
        asked = _asked(run, model, rows)
    if asked.sum() >= MIN_COMPONENTS:  # a sheet that was added to the sources
        _deliver(run, batch, rows.filter(asked), is_tested=False, is_of_the_mix=True)
        rows = rows.filter(~asked)
    with run.workspace.reading() as model:
        finding = _test_arrivals(run, model, rows)
    if finding.verdict == "fail":
        _deliver(run, batch, rows, is_tested=False, is_of_the_mix=False, held_for=finding.sentence)
    return finding


def _in_no_use(model: ModelState) -> pl.DataFrame:
    ids = [each.id for each in model.every(t.Delivery) if each.use in ("held", "none")]
    return pl.DataFrame({"given": ids}, schema={"given": pl.Int64})


def was_asked_for(run: Run, model: ModelState, rows: pl.DataFrame) -> bool:
    return bool(len(rows) and _asked(run, model, rows).sum() >= _MOSTLY * len(rows))


def _asked(run: Run, model: ModelState, rows: pl.DataFrame) -> pl.Series:
    request = open_request(model)
    pool = get_table(run.workspace.store, request.pool, ["row"]) if request else rows.clear()
    return rows["row"].is_in(pool["row"].implode())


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
            model.command("check TRAFFIC"),
        )


def _without_copies(run: Run, version: t.Version, rows: pl.DataFrame) -> pl.DataFrame:
    """Rows that a version was built on verify nothing, unless they have been judged afresh."""
    usable = get_table(run.workspace.store, version.weighting.split.audit.usable, ["row", "label"])
    known = rows.join(usable, on="row", how="semi")
    changed = known.join(usable, on=["row", "label"], how="anti")
    is_afresh = len(changed) > 0.01 * len(known)
    return rows if is_afresh else rows.join(known, on="row", how="anti", maintain_order="left")


def _deliver(
    run: Run,
    batch: Batch,
    rows: pl.DataFrame,
    is_tested: bool,
    is_of_the_mix: bool,
    held_for: str | None = None,
) -> Admitted:
    """Record the labels that are news, with the mix that they speak for and what they show."""
    store, kind = run.workspace.store, run.kind
    with run.workspace.reading() as model:
        assert model.mix_change
        given, observer = given_so_far(model, store), Observer(run, model, model.subject)
        today, version_id = model.mix_change.query_mix, observer.version.id
        news = rows if held_for else _news(rows, given)
        if news.is_empty():
            return Admitted(Finding.skipped("these labels have all been seen before"))
        mix, sample = (today, None) if is_of_the_mix else _mix_of(observer, rows)
        rows = _in_design(run, model, news, mix)
        earlier = None if given is None else standing(model, given, mix)
        finding = Finding.skipped(f"version {observer.version.number} is stale already")
        if is_tested:
            finding = _test_traffic(observer, earlier, rows)
        rows = rows.with_columns(learns=_to_learn_from(rows, earlier, finding.since, kind))
        policy = policies_of(model).current.digest
    artifact = put_table(store, rows)
    new_mix = None if sample is None else put_table(store, sample)
    with run.workspace.writing(artifact, new_mix) as model:
        if sample is not None:
            add_once(model.db, t.QueryMix(digest=mix, sample=new_mix, rows=len(sample)))
        delivery = t.Delivery(
            model=model.name,
            run_id=run.id,
            sources=list(batch.sources),
            snapshot=batch.snapshot,
            artifact=artifact,
            rows=len(rows),
            query_mix=mix,
            label_policy=policy,
            held_for=held_for,
        )
        _record(model, add(model.db, delivery), model.db.get_one(t.Version, version_id), finding)
    note = ""
    if finding.verdict == "inconclusive":
        note = f"More labels may settle it: `{model.command('to-label --out FILE')}`."
    if mix != today and finding.verdict != "fail":
        note = (
            f"The rows of {batch.name} are unlike the current query mix, so their labels can't "
            f"speak for it. If they are today's traffic, type `{model.command('check FILE')}`."
        )
    return Admitted(finding, note, len(rows))


def _record(model: ModelState, delivery: t.Delivery, version: t.Version, finding: Finding) -> None:
    if finding.verdict == "skipped":
        return
    test = t.LabelTest(
        version_id=version.id,
        delivery_id=delivery.id,
        verdict=finding.verdict,
        rows=finding.rows,
        report=finding.model_dump(),
    )
    add(model.db, test)
    if finding.since is not None:
        record_evidence(model, delivery, min(finding.since, delivery.id), version, finding.sentence)


def _news(rows: pl.DataFrame, given: pl.DataFrame | None) -> pl.DataFrame:
    """A file that is read every six hours, or a sheet that comes back fuller, counts once."""
    if given is None:
        return rows
    same = ["row", "policy", "scored_by"]
    latest = given.unique(same, keep="last")
    return rows.join(
        latest, on=[*same, "label"], how="anti", nulls_equal=True, maintain_order="left"
    )


def _mix_of(observer: Observer, rows: pl.DataFrame) -> tuple[Digest, pl.DataFrame | None]:
    """The known mix that the rows are like; or a new one, with its sample."""
    assert observer.model.mix_change
    digest, sample = as_mix(draw([rows], observer.run.kind), observer.run.kind)
    found = observer.compare(observer.of_rows(sample))
    if found.verdict == "moved":
        return digest, sample
    return found.mix or observer.model.mix_change.query_mix, None


def _in_design(run: Run, model: ModelState, rows: pl.DataFrame, mix: Digest) -> pl.DataFrame:
    """Any label is weighted by its score's stratum, so picking rows by score does no harm."""
    if (request := open_request(model, mix)) is None:
        return rows
    store, probs = run.workspace.store, np.zeros(len(rows))
    if request.version:
        probs = Predictor.load(store, request.version.digest).score(rows).probs
    rows = placed(rows, probs, get_table(store, request.pool), run.kind)
    return rows.with_columns(request=pl.lit(request.id, pl.Int64))


def _test_traffic(observer: Observer, earlier: pl.DataFrame | None, rows: pl.DataFrame) -> Finding:
    """On these labels, and on all earlier ones that the version has not been fitted on."""
    run, model, version = observer.run, observer.model, observer.version
    newest = pl.lit(np.iinfo(np.int32).max)
    rows = rows.with_columns(given=newest.cast(pl.Int64), batch=newest.cast(pl.Int32))
    rows = with_outcome(rows, policies_of(model)).filter("current")
    if earlier is not None:
        unseen = earlier.filter(
            pl.col("given") > (version.weighting.split.last_delivery_id or 0),
            pl.col("scored_by").is_in(rows["scored_by"].implode()),
        )
        rows = pl.concat([unseen, rows], how="diagonal_relaxed")
    rows = observer.untrained(latest_judgements(rows))
    if rows.is_empty() or observer.predictor is None:
        return Finding.skipped(f"version {version.number} was trained on all of these rows")
    rows = observer.grouped(weighted(rows, run.kind))
    looks = model.db.scalar(sa.select(sa.func.count()).where(t.LabelTest.version_id == version.id))
    return against_traffic(
        _claims(observer.predictor, rows),
        rows["given"].to_numpy(),
        (looks or 0) + 1,
        spans_the_scores(rows),
        run.settings.gates,
        version.number,
    )


def _test_arrivals(run: Run, model: ModelState, rows: pl.DataFrame) -> Finding:
    """They may be like the traffic, or like the sources so far. Only if neither are they held."""
    if (live := model.live) is None:
        return Finding.skipped("no version is live")
    if {"scorer", "label_policy"} & set(model.stale(live)) or (
        live.training.scorer.external_version not in (None, run.kind.external_version)
    ):
        return Finding.skipped(f"version {live.number} is for other scores or labels")
    predictor = Predictor.load(run.workspace.store, live.digest)
    rows = with_outcome(rows, policies_of(model)).filter("current")
    if names := live.training.split.label_set:  # a new label is a change of the label set
        rows = rows.filter(pl.col("label").is_in([*names, run.settings.intents.other_label]))
    if rows.is_empty() or not {*(predictor.kind.features or ())} <= {*feature_names(rows)}:
        return Finding.skipped(f"version {live.number} can't be held to any of these labels")
    rows = draw([rows], run.kind, 4 * run.kind.mix_rows).with_columns(weight=1.0)
    rows = rows.with_columns(group=independent_groups(rows, run.kind.unit is not None))
    served = predictor.calibration
    for calibration in (served, *([served.before_traffic] if served.from_traffic else [])):
        with cached_vectors(VectorCache(run.workspace.store)):
            claims = _claims(replace(predictor, calibration=calibration), rows)
        found = against_arrivals(claims, served.effective_rows, run.settings.gates, live.number)
        if found.verdict != "fail":
            break
    return found


def _claims(predictor: Predictor, rows: pl.DataFrame) -> Sample:
    cuts, calibration = predictor.decision.cuts, predictor.calibration
    return predictor.outcomes.claims(rows, predictor.score(rows), cuts, calibration)


def _to_learn_from(
    rows: pl.DataFrame, earlier: pl.DataFrame | None, since: int | None, kind: Kind
) -> pl.Series:
    """By lot, so that the labels which are left to judge stay a fair sample.

    Rows that came as a burst about one question stay together. Two or three that share one are
    chance repeats, as later traffic will have, so they are drawn apart.
    """
    have, more = 0, label_count(rows, kind)
    if earlier is not None:
        have = label_count(earlier.filter(pl.col("given") >= (since or 0), use="judge"), kind)
    share = _LEARNING_SHARE * min(max(have + more - _PLENTY, 0) / more, 1)
    groups = independent_groups(rows, kind.unit is not None)
    together = (pl.len().over("group") > _CHANCE_REPEATS) | (kind.unit is not None)
    key = pl.when(together).then(pl.col("row").min().over("group")).otherwise("row")
    keys = rows.with_columns(group=groups).select(key).to_series().to_numpy()
    return pl.Series(lots(keys, _LEARNING) < share)
