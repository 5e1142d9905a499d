"""Each scorer gets its own map and threshold, and tuning picks the winner."""

from dataclasses import asdict, dataclass, replace
from functools import partial

import polars as pl

from quorabust.calibration.binding import Binding
from quorabust.calibration.bound import Calibration, Evidence, fit_calibration
from quorabust.data.tables import get_table
from quorabust.decision.policy import DecisionPolicy
from quorabust.digests import Digest
from quorabust.kinds.artifacts import load_scorer
from quorabust.kinds.scorer import Scorer
from quorabust.metrics.ranking import roc_auc
from quorabust.neural.vector_cache import VectorCache, cached_vectors
from quorabust.promotion.quality import is_calibrated
from quorabust.promotion.throughput import timed_scores
from quorabust.registry import schema as t
from quorabust.registry.frozen import load_cross_fitted, load_role
from quorabust.registry.records import add, add_once
from quorabust.serving.manifest import VersionManifest
from quorabust.serving.predictor import Predictor
from quorabust.settings import DecisionSettings
from quorabust.tasks.field import Field
from quorabust.tasks.stage import Run, report, stage


@dataclass(frozen=True)
class Contest:
    """Ids of contenders. `live_still_holds` means that the winner would add nothing."""

    winner: int
    control: int | None
    refit_of: int | None
    live_still_holds: bool


@dataclass(frozen=True)
class _Brief:
    """What every contender is fitted to."""

    weighting: t.Weighting
    calibration: pl.DataFrame
    tuning: pl.DataFrame
    goal: DecisionSettings


@stage
def calibrate(run: Run, weighting_id: int, field: Field) -> Contest:
    store = run.workspace.store
    with run.workspace.reading() as model:
        weighting = model.db.get_one(t.Weighting, weighting_id)
        goal = run.settings.decision
        if field.refit_of and not goal.model_fields_set:
            # A refit keeps its version's goal, unless the settings name one.
            earlier = model.version(field.refit_of).decision_digest
            goal = store.get_record(earlier, DecisionPolicy).goal
        rows, tuning = (load_role(store, weighting, name) for name in ("calibration", "tuning"))
        brief = _Brief(weighting, rows, tuning, goal)
        live = model.live if field.incumbent_competes else None
        if live and model.is_outdated(live.training.scorer):
            live = None
        live_is_current = live is not None and not model.stale(live)
        # The incumbent comes first, so that it wins a tie.
        competing = [*([live.training_key] if live else []), *field.competing]
        keys = dict.fromkeys([*competing, *([field.control] if field.control else [])])
        trainings = [model.db.get_one(t.Training, key) for key in keys]
        stopped_on = {each.key: each.split.role("tuning").artifact for each in trainings}
    with cached_vectors(VectorCache(store)):
        contenders = {each.key: _fit(run, brief, each, stopped_on[each.key]) for each in trainings}
        winner = _best(run, [contenders[key] for key in competing])
        control = contenders[field.control].id if field.control else None
        if live and winner.training_key == live.training_key:
            holds = live_is_current and _still_holds(run, brief, live.digest)
            return Contest(winner.id, control, live.number, holds)
    return Contest(winner.id, control, field.refit_of, live_still_holds=False)


def _best(run: Run, contenders: list[t.Contender]) -> t.Contender:
    """If none is fast enough, the fastest goes on, for the gate to refuse."""
    floor = run.settings.gates.min_rows_per_second or 0
    fast = [each for each in contenders if each.rows_per_second >= floor]
    if len(fast) < len(contenders):
        report(f"calibrate: {len(contenders) - len(fast)} below {floor:,.0f} rows a second")
    if not fast:
        return max(contenders, key=lambda each: each.rows_per_second)
    return min(fast, key=lambda each: each.tuning_log_loss)


@stage
def calibrate_control(run: Run, weighting_id: int, field: Field) -> int | None:
    """Only the control, to stand beside a version that is evaluated as it is."""
    if field.control is None:
        return None
    return calibrate.fn(run, weighting_id, replace(field, competing=(field.control,))).winner


def _evidence(run: Run, brief: _Brief, scorer: Scorer, digest: Digest) -> Evidence:
    weighting, outcomes, rows = brief.weighting, run.kind.outcomes, brief.calibration
    if (folded := outcomes.cross_fitted_rows(scorer)) is not None:
        rows = load_cross_fitted(run.workspace.store, weighting, folded)
    # The binding comes from the records that these rows were loaded through, never from
    # what is current: if that moves meanwhile, the result is stale, and says so.
    origin = Binding(digest, weighting.query_mix, weighting.split.label_policy)
    return outcomes.evidence(scorer, rows, weighting.split.role("calibration").hash, origin)


def _fit(run: Run, brief: _Brief, training: t.Training, stopped_on: Digest) -> t.Contender:
    store, outcomes = run.workspace.store, run.kind.outcomes
    scorer = load_scorer(store, training.scorer_digest)
    evidence = _evidence(run, brief, scorer, training.scorer_digest)
    calibration = fit_calibration(evidence, run.settings.calibration)
    scores, rate = timed_scores(partial(outcomes.score, scorer, calibration), brief.tuning)
    tuning, tuning_hash = (
        outcomes.judge(brief.tuning, scores),
        brief.weighting.split.role("tuning").hash,
    )
    decision = outcomes.choose_policy(
        brief.goal, brief.tuning, scores, tuning_hash, evidence, calibration
    )
    manifest = VersionManifest(
        kind=run.kind.name,
        scorer=training.scorer_digest,
        calibration=store.put_record(calibration),
        decision=store.put_record(decision),
    )
    reused = brief.tuning.join(get_table(store, stopped_on, ["row"]), on="row", how="semi")
    contender = t.Contender(
        run_id=run.id,
        training_key=training.key,
        weighting_id=brief.weighting.id,
        calibration_digest=manifest.calibration,
        decision_digest=manifest.decision,
        manifest=store.put_record(manifest),
        tuning_log_loss=tuning.log_loss,
        tuning_roc_auc=roc_auc(tuning.sample),
        rows_per_second=rate,
        tuning_also_stopped_training=decision.role == "tuning" and not reused.is_empty(),
    )
    _record(run, contender, calibration, decision)
    name = training.scorer.candidate + ("" if training.run_id == run.id else " (trained earlier)")
    report(
        f"calibrate: {name}: map {calibration.method}, threshold {decision.threshold:.3f}, "
        f"tuning log loss {contender.tuning_log_loss:.4f}, {rate:,.0f} rows a second"
    )
    if calibration.runs_against_labels:
        report(f"calibrate: {name}: its scores run against the labels; their order was kept")
    return contender


def _record(
    run: Run, contender: t.Contender, calibration: Calibration, decision: DecisionPolicy
) -> None:
    parts = (contender.calibration_digest, contender.decision_digest, contender.manifest)
    with run.workspace.writing(*parts) as model:
        map_row = t.Calibration(
            digest=contender.calibration_digest,
            method=calibration.method,
            segments=len(calibration.segments),
            **asdict(calibration.binding),
            **calibration.model_dump(
                include={"role_hash", "rows", "effective_rows", "cross_fitted"}
            ),
        )
        decision_row = t.Decision(
            digest=contender.decision_digest,
            objective=decision.rule or decision.goal.rule,
            ideal_threshold=decision.goal.ideal_threshold,
            **decision.model_dump(include={"role", "role_hash", "options"}),
            **decision.cuts.model_dump(
                include={"threshold", "review_from", "promise", "caveat", "note"}
            ),
        )
        add_once(model.db, map_row)
        add_once(model.db, decision_row)
        add(model.db, contender)


def _still_holds(run: Run, brief: _Brief, live: Digest) -> bool:
    """Judged on today's calibration rows: the holdout chooses nothing."""
    predictor = Predictor.load(run.workspace.store, live)
    calibration, settings = predictor.calibration, run.settings
    if (calibration.requested, predictor.decision.goal) != (
        settings.calibration,
        settings.decision,
    ):
        return False
    sample = calibration.on(_evidence(run, brief, predictor.scorer, calibration.binding.scorer))
    return is_calibrated(sample, calibration.effective_rows, settings.gates).passed
