"""Each scorer gets its own map and threshold, and tuning picks the winner."""

from dataclasses import asdict, dataclass, replace

from quorabust.calibration.bound import Calibration
from quorabust.data.tables import get_table, put_table
from quorabust.decision.policy import DecisionPolicy
from quorabust.kinds.artifacts import array_bytes
from quorabust.kinds.outcomes import Judged
from quorabust.metrics.auc import roc_auc
from quorabust.metrics.bootstrap import standard_error
from quorabust.neural.vector_cache import VectorCache, cached_vectors
from quorabust.pipeline.contenders import Contenders
from quorabust.pipeline.fitting import Fitted, Fitter
from quorabust.pipeline.run import Run
from quorabust.promotion.quality import is_calibrated
from quorabust.registry import schema as t
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.records import add, add_once
from quorabust.registry.wording import open_gates
from quorabust.versions.manifest import VersionManifest

# A new scorer costs people an approval, so it must be better with 95% confidence.
_STANDARD_ERRORS = 1.645
# Growth by this factor, of a holdout or of the labels learnt from, is worth another look.
_WORTH_ANOTHER_LOOK = 1.5
_FEW_ROWS = 300


@dataclass(frozen=True)
class Selection:
    """Ids of contenders. `stands` is a version's number, if the winner would add nothing to it."""

    winner: int
    control: int | None
    refit_of: int | None
    stands: int | None = None


@dataclass(frozen=True)
class _Calibrated:
    """`delivered_rows` is how many of the traffic's labels its scorer has learnt from."""

    contender: t.Contender
    judged: Judged
    delivered_rows: int


def calibrate(run: Run, weighting_id: int, contenders: Contenders) -> Selection:
    with run.workspace.consulting() as model, cached_vectors(VectorCache(run.workspace.store)):
        fitter = _fitter(run, model, model.db.get_one(t.Weighting, weighting_id), contenders)
        incumbents = _incumbents(run, model, contenders)
        keys = dict.fromkeys(
            [*incumbents, *contenders.competing, *filter(None, [contenders.control])]
        )
        entries = {key: _calibrated(fitter, model.db.get_one(t.Training, key)) for key in keys}
        old, new = ([entries[key] for key in each] for each in (incumbents, contenders.competing))
        winner = _winner(run, old, new)
        control = entries[contenders.control].contender.id if contenders.control else None
        if (kept := incumbents.get(winner.training_key)) is None:
            return Selection(winner.id, control, contenders.refit_of)
        stands = kept.number if _still_holds(fitter, model, kept) else None
        return Selection(winner.id, control, kept.number, stands)


def calibrate_control(run: Run, weighting_id: int, contenders: Contenders) -> int | None:
    """Only the control, to stand beside a version that is evaluated as it is."""
    if contenders.control is None:
        return None
    return calibrate(run, weighting_id, replace(contenders, competing=(contenders.control,))).winner


def _fitter(run: Run, model: ModelState, weighting: t.Weighting, contenders: Contenders) -> Fitter:
    def policy(version: t.Version) -> DecisionPolicy:
        return run.workspace.store.get_record(version.decision_digest, DecisionPolicy)

    goal, standing = run.settings.decision, None
    if contenders.refit_of and not goal.model_fields_set:
        # A refit keeps its version's goal, unless the settings name one.
        goal = policy(model.version(contenders.refit_of)).goal
    # Under another mix or policy, the same threshold would mean another recall anyway.
    live = model.live if model.live and not run.is_damaged(model.live) else None
    if live and set(model.stale(live)) <= {"scorer"} and policy(live).goal == goal:
        standing = live.decision.threshold
    return Fitter(run, weighting, goal, standing)


def _incumbents(run: Run, model: ModelState, contenders: Contenders) -> dict[str, t.Version]:
    """The live and the waiting version, by their trainings."""
    if not contenders.incumbent_competes:
        return {}
    # One from before rows were withheld can't be calibrated for repeats, so it makes way.
    needs_repeats = model.db.get_one(t.Training, contenders.competing[0]).withheld is not None
    return {
        version.training_key: version
        for version in (model.live, model.waiting)
        if version
        and model.can_be_refitted(version)
        and not run.is_damaged(version)
        and (version.training.withheld or not needs_repeats)
    }


def _winner(run: Run, incumbents: list[_Calibrated], challengers: list[_Calibrated]) -> t.Contender:
    """If none is fast enough, the fastest goes on, for the gate to refuse."""
    floor, everyone = run.settings.gates.min_rows_per_second or 0, [*incumbents, *challengers]
    if slow := sum(each.contender.rows_per_second < floor for each in everyone):
        run.report(f"calibrate: {slow} below {floor:,.0f} rows a second")
    old, new = (
        min(
            (each for each in entries if each.contender.rows_per_second >= floor),
            key=lambda each: each.judged.log_loss,
            default=None,
        )
        for entries in (incumbents, challengers)
    )
    if old and new:
        sample, gains = new.judged.sample, old.judged.losses - new.judged.losses
        # One that has learnt from far more of the traffic is expected to gain, so any gain will do.
        has_learnt = new.delivered_rows > _WORTH_ANOTHER_LOOK * old.delivered_rows + _FEW_ROWS
        errors = 0 if has_learnt else _STANDARD_ERRORS
        if sample.mean(gains) > errors * standard_error(sample, gains):
            return new.contender
    return (old or new or max(everyone, key=lambda each: each.contender.rows_per_second)).contender


def _calibrated(fitter: Fitter, training: t.Training) -> _Calibrated:
    run, store, fitted = fitter.run, fitter.run.workspace.store, fitter.fit(training)
    calibration, decision = fitted.calibration, fitted.decision
    manifest = VersionManifest(
        kind=run.kind.name,
        scorer=training.scorer_digest,
        calibration=store.put_record(calibration),
        decision=store.put_record(decision),
        questions=None if fitted.questions is None else store.put(array_bytes(fitted.questions)),
    )
    stopped_on = get_table(store, training.split.role("tuning").artifact, ["row"])
    reused = fitter.tuning.join(stopped_on, on="row", how="semi")
    contender = t.Contender(
        run_id=run.id,
        training_key=training.key,
        weighting_id=fitter.weighting.id,
        calibration_digest=manifest.calibration,
        decision_digest=manifest.decision,
        manifest=store.put_record(manifest),
        tuning_log_loss=fitted.judged.log_loss,
        tuning_roc_auc=roc_auc(fitted.judged.sample),
        rows_per_second=fitted.rows_per_second,
        tuning_also_stopped_training=decision.role == "tuning" and not reused.is_empty(),
    )
    _record(run, contender, manifest, fitted)
    name = training.scorer.candidate + ("" if training.run_id == run.id else " (trained earlier)")
    run.report(
        f"calibrate: {name}: map {calibration.method}, threshold {decision.threshold:.3f}, tuning "
        f"log loss {contender.tuning_log_loss:.4f}, {fitted.rows_per_second:,.0f} rows a second"
    )
    if calibration.runs_against_labels:
        run.report(f"calibrate: {name}: its scores run against the labels; their order was kept")
    return _Calibrated(
        contender, fitted.judged, training.split.leftovers.get("delivered_rows_that_train", 0)
    )


def _record(run: Run, contender: t.Contender, manifest: VersionManifest, fitted: Fitted) -> None:
    calibration, decision = fitted.calibration, fitted.decision
    unseen = None if fitted.unseen is None else put_table(run.workspace.store, fitted.unseen)
    parts = (manifest.calibration, manifest.decision, manifest.questions, contender.manifest)
    with run.workspace.writing(*parts, unseen) as model:
        map_row = t.Calibration(
            digest=contender.calibration_digest,
            method=calibration.method,
            segments=len(calibration.segments),
            out_of_fold=unseen,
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
            **decision.cuts.model_dump(include={"threshold", "review_from", "promise", "note"}),
        )
        add_once(model.db, map_row)
        add_once(model.db, decision_row)
        add(model.db, contender)


def _still_holds(fitter: Fitter, model: ModelState, version: t.Version) -> bool:
    """Judged on the rows that a new map would be fitted on: the holdout chooses nothing."""
    store, settings, weighting = fitter.run.workspace.store, fitter.run.settings, fitter.weighting
    calibration = store.get_record(version.calibration_digest, Calibration)
    goal = store.get_record(version.decision_digest, DecisionPolicy).goal
    if (
        model.stale(version)
        or (calibration.requested, goal) != (settings.calibration, settings.decision)
        or (goal.promises and not version.decision.promise)
    ):
        return False
    if version is not model.live:
        evaluation, rules = version.evaluation, settings.for_lineage()
        then, now = (
            each.deciding("final_holdout").rows for each in (evaluation.weighting, weighting)
        )
        if (
            evaluation.weighting_id == weighting.id
            or any(evaluation.run.settings[name] != rules[name] for name in ("gates", "approvals"))
            or (open_gates(evaluation) and now >= _WORTH_ANOTHER_LOOK * then)
        ):
            return False
    sample = fitter.as_served(calibration, version.training)
    return not is_calibrated(sample, calibration.effective_rows, settings.gates).failed
