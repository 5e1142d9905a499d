"""Record a batch of labels: the mix that it speaks for, its weights, and what it shows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import sqlalchemy as sa

from quorabust.core.arrays import Sample
from quorabust.core.digests import Digest
from quorabust.data.keys import lots
from quorabust.data.tables import get_table, put_table
from quorabust.datasets.judgements import latest_judgements, with_outcome
from quorabust.kinds.kind import Kind
from quorabust.labels.sampling import label_count, placed, spans_the_scores, weighted
from quorabust.labels.testing import Finding, against_traffic
from quorabust.mix.sample import as_mix, draw
from quorabust.pipeline.given import (
    given_so_far,
    policies_of,
    standing,
)
from quorabust.pipeline.observing import Observer
from quorabust.pipeline.requests import open_request
from quorabust.pipeline.run import Run
from quorabust.registry import schema as t
from quorabust.registry.alerts import raise_alert
from quorabust.registry.deliveries import record_evidence
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.records import add, add_once
from quorabust.versions.predictor import Predictor

# So many of a mix's labels only ever judge. Scorers learn from this share of those beyond.
_PLENTY, _LEARNING_SHARE = 1000, 0.65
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


def deliver(
    run: Run,
    batch: Batch,
    rows: pl.DataFrame,
    is_tested: bool,
    request: t.LabelRequest | None = None,
    is_traffic: bool = False,
    held_for: str | None = None,
) -> Admitted:
    """Only the labels that are news count.

    They speak for the mix of the `request` that they answer; for today's, if they came on its
    traffic; or else for whichever they are like.
    """
    store, kind = run.workspace.store, run.kind
    with run.workspace.consulting() as model:
        assert model.mix_change
        given, observer = given_so_far(model, store), Observer(run, model, model.subject)
        today, version_id = model.mix_change.query_mix, observer.version.id
        news = rows if held_for else _news(rows, given)
        if news.is_empty():
            return Admitted(Finding.skipped("these labels have all been seen before"))
        mix, sample = (request.query_mix if request else today), None
        if not (request or is_traffic):
            mix, sample = _mix_of(observer, rows)
        is_superseded = request is not None and mix != today
        rows = _in_design(run, model, news, request or open_request(model, mix))
        scored_alike = pl.col("scored_by") == rows["scored_by"][0]
        earlier = None if given is None else standing(model, given, mix).filter(scored_alike)
        finding = Finding.skipped(f"version {observer.version.number} is stale already")
        if is_superseded:
            finding = Finding.skipped("the traffic has moved on since they were asked for")
        elif is_tested:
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
        if held_for:
            step = model.step("use_delivery", "use", delivery=delivery.id)
            why = f"delivery {delivery.id} contradicts the live version, and is held"
            raise_alert(model, "held", delivery.id, why, step=step)
    note = ""
    if finding.verdict == "inconclusive":
        note = f"More labels may settle it: `{model.step('to_label', 'out')}`."
    if is_superseded:
        note = f"{batch.name} is of an earlier query mix. Its labels are kept for that one."
    elif mix != today and finding.verdict != "fail":
        note = (
            f"The rows of {batch.name} are unlike the current query mix, so their labels can't "
            f"speak for it. If they are today's traffic, type `{model.step('check', 'traffic')}`."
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
        report={**finding.model_dump(), "since": finding.since},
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


def _in_design(
    run: Run, model: ModelState, rows: pl.DataFrame, request: t.LabelRequest | None
) -> pl.DataFrame:
    """Any label is weighted by its score's stratum, so picking rows by score does no harm."""
    if request is None:
        return rows
    store, probs = run.workspace.store, np.zeros(len(rows))
    if request.version_id:
        digest = model.db.get_one(t.Version, request.version_id).digest
        probs = Predictor.load(store, digest).score(rows).probs
    rows = placed(rows, probs, get_table(store, request.pool), run.kind)
    return rows.with_columns(request=pl.lit(request.id, pl.Int64))


def _test_traffic(observer: Observer, earlier: pl.DataFrame | None, rows: pl.DataFrame) -> Finding:
    """On these labels, and on all earlier ones that the version has not been fitted on."""
    run, model, version = observer.run, observer.model, observer.version
    newest = pl.lit(np.iinfo(np.int32).max)
    rows = rows.with_columns(given=newest.cast(pl.Int64), batch=newest.cast(pl.Int32))
    rows = with_outcome(rows, policies_of(model)).filter("current")
    if earlier is not None:
        unseen = earlier.filter(pl.col("given") > (version.weighting.split.last_delivery_id or 0))
        rows = pl.concat([unseen, rows], how="diagonal_relaxed")
    rows = observer.untrained(latest_judgements(rows))
    if rows.is_empty() or observer.predictor is None:
        return Finding.skipped(f"version {version.number} was trained on all of these rows")
    rows = observer.grouped(weighted(rows, run.kind))
    looks = model.db.scalar(sa.select(sa.func.count()).where(t.LabelTest.version_id == version.id))
    return against_traffic(
        claims_of(observer.predictor, rows),
        rows["given"].to_numpy(),
        (looks or 0) + 1,
        spans_the_scores(rows),
        run.settings.gates,
        version.number,
    )


def claims_of(predictor: Predictor, rows: pl.DataFrame) -> Sample:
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
    groups = kind.unit.groups(rows)
    together = pl.len().over("group") > kind.unit.chance_repeats
    key = pl.when(together).then(pl.col("row").min().over("group")).otherwise("row")
    keys = rows.with_columns(group=groups).select(key).to_series().to_numpy()
    return pl.Series(lots(keys, _LEARNING) < share)
