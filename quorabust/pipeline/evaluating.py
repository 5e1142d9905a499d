"""The holdout judges one finished version, and the gates give their verdicts."""

import math
from dataclasses import asdict, dataclass

import polars as pl
import sqlalchemy as sa

from quorabust.core.digests import Digest, fingerprint
from quorabust.core.roles import ROLES
from quorabust.core.verdicts import Verdict
from quorabust.data.features import FEATURES
from quorabust.data.tables import get_table, put_table
from quorabust.neural.vector_cache import VectorCache, cached_vectors
from quorabust.pipeline.calibrating import Selection
from quorabust.pipeline.run import Run
from quorabust.promotion import integrity
from quorabust.promotion.evaluation import HoldoutResult, evaluate_on_holdout
from quorabust.promotion.live import was_turned_down
from quorabust.registry import schema as t
from quorabust.registry.frozen import load_holdout
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.records import add
from quorabust.registry.versions import find_version, register_version
from quorabust.registry.wording import why_stale
from quorabust.versions.manifest import VersionManifest, version_artifacts
from quorabust.versions.predictor import Predictor

_LEAST_ROWS_IN_COMMON = 100


@dataclass(frozen=True)
class Evaluated:
    """`is_new` is False when the run has nothing to add to a version that is live or waiting."""

    version: int
    is_new: bool = True


@dataclass(frozen=True)
class _Evaluation:
    """One version's result, and what was current when it began."""

    result: HoldoutResult
    moment: tuple[int | None, ...]
    live_id: int | None


def evaluate(run: Run, weighting_id: int, selection: Selection) -> Evaluated:
    """Register the winner. An evaluation that still stands is kept, with its approvals."""
    with run.workspace.consulting() as model:
        winner = model.db.get_one(t.Contender, selection.winner)
        known = find_version(model, winner.manifest)
        if selection.stands and not model.stale(model.version(selection.stands)):
            return Evaluated(selection.stands, is_new=False)
        if known and known is model.live and not model.stale(known):
            return Evaluated(known.number, is_new=False)
        inputs = _inputs(run, weighting_id, model)
        if known and _is_as_before(model, known, inputs):
            run.report(f"evaluate: version {known.number} is as before")
            return Evaluated(known.number)
        fitted_on = model.db.get_one(t.Weighting, winner.weighting_id)
        evaluated = _evaluate(
            run, model, weighting_id, winner.manifest, winner.training, fitted_on, selection.control
        )
    predictions = put_table(run.workspace.store, evaluated.result.predictions)
    with run.workspace.writing(predictions) as model:
        # A twin run may have got here first.
        version = find_version(model, winner.manifest)
        if version is None or not _is_as_before(model, version, inputs):
            version = version or register_version(
                model, selection.winner, selection.refit_of, run.id
            )
            _record(run, model, version, weighting_id, inputs, evaluated, predictions)
        return Evaluated(version.number)


def evaluate_again(run: Run, weighting_id: int, number: int, control: int | None) -> Evaluated:
    with run.workspace.consulting() as model:
        version, inputs = model.version(number), _inputs(run, weighting_id, model)
        evaluated = _evaluate(
            run, model, weighting_id, version.digest, version.training, version.weighting, control
        )
    predictions = put_table(run.workspace.store, evaluated.result.predictions)
    with run.workspace.writing(predictions) as model:
        _record(run, model, model.version(number), weighting_id, inputs, evaluated, predictions)
    return Evaluated(number)


def _is_as_before(model: ModelState, version: t.Version, inputs: Digest) -> bool:
    return version.evaluation.inputs == inputs and model.state(version) != "superseded"


def _best_earlier(model: ModelState) -> t.Version | None:
    """The best that has been live, so that many small steps down can't add up unseen.

    Each evaluation notes which of its rivals did best. A waiver resets the bar.
    """
    last = model.live or (model.promotion.previous if model.promotion else None)
    if last is None or model.promotion is None:
        return None
    for evaluation in reversed(last.evaluations):
        if any(
            gate.startswith("no_worse") for each in evaluation.approvals for gate in each.waived
        ):
            return None
        if number := evaluation.details.get(
            "best_version", evaluation.live and evaluation.live.number
        ):
            best = model.version(number)
            is_bar = not (model.stale(best) or was_turned_down(model, best.training.scorer_digest))
            return best if is_bar and best is not model.live else None
    return None


def _inputs(run: Run, weighting_id: int, model: ModelState) -> Digest:
    rules = run.settings.model_dump(include={"gates", "approvals"})
    return fingerprint(weighting_id, model.moment, rules)


def _evaluate(
    run: Run,
    model: ModelState,
    weighting_id: int,
    digest: Digest,
    training: t.Training,
    fitted_on: t.Weighting,
    control: int | None,
) -> _Evaluation:
    store, weighting = run.workspace.store, model.db.get_one(t.Weighting, weighting_id)
    live = model.live if model.live and model.live.digest != digest else None
    holdout, live_features = load_holdout(store, weighting), None
    unread = []
    if live and run.is_damaged(live):
        doubt = f"live version {live.number} is damaged, so nothing can be compared with it"
        unread.append(
            Verdict("no_worse_than_live", False, None, None, f"Too little evidence: {doubt}.", True)
        )
        live = None
    if live and model.is_outdated(live.training.scorer):
        then = live.evaluation.weighting.deciding("final_holdout").artifact
        live_features = get_table(store, then, ["row", FEATURES])
        if len(holdout.join(live_features, on="row", how="semi")) < _LEAST_ROWS_IN_COMMON:
            run.report(
                "evaluate: the live version's own scores cover too few holdout rows to compare"
            )
            live = None
    intact, result = integrity.artifacts_intact(store, digest), HoldoutResult()
    if intact.passed:
        best = _best_earlier(model)
        rivals = {
            name: v
            for name, v in (("live", live), ("best", best))
            if v and v.digest != digest and not run.is_damaged(v)
        }
        predictors = {"version": Predictor.load(store, digest)}
        predictors |= {
            name: Predictor.load(store, v.digest, v.number) for name, v in rivals.items()
        }
        if control:
            predictors["control"] = Predictor.load(
                store, model.db.get_one(t.Contender, control).manifest
            )
        megabytes = sum(map(len, version_artifacts(store, digest).values())) / 1e6
        unseen = _out_of_fold(run, model, predictors)
        with cached_vectors(VectorCache(store)):
            result = evaluate_on_holdout(
                predictors, holdout, megabytes, run.settings.gates, live_features, unseen
            )
        losses = {
            v.number: result.metrics[name, None]["log_loss"] or 0 for name, v in rivals.items()
        }
        result.details["best_version"] = min(losses, key=losses.__getitem__, default=None)
        # Without the cache, so that this also checks the cached vectors against fresh ones.
        served = result.predictions.filter(subject="version")["served"].to_numpy()
        reloaded, probe = Predictor.load(store, digest), get_table(store, training.probe)
        result.verdicts.insert(0, integrity.reproducible(reloaded, probe, holdout, served))
    # Only today's holdout counts: an earlier one may have retired into train since.
    splits = {"train": [training.split], "final_holdout": [weighting.split]}
    everywhere = [training.split, fitted_on.split, weighting.split]
    roles: dict[str, list[pl.DataFrame]] = {
        name: [
            get_table(store, artifact, ["left", "right", "row"])
            for artifact in {split.role(name).artifact for split in splits.get(name, everywhere)}
        ]
        for name in ROLES
    }
    disjoint = integrity.roles_disjoint(roles, holdout if weighting.traffic else None)
    result.verdicts[:0] = [disjoint, intact]
    result.verdicts += unread
    return _Evaluation(result, model.moment, live.id if live else None)


def _out_of_fold(
    run: Run, model: ModelState, predictors: dict[str, Predictor]
) -> dict[str, pl.DataFrame]:
    store, found = run.workspace.store, {}
    for subject, predictor in predictors.items():
        digest = store.get_record(predictor.digest, VersionManifest).calibration
        if artifact := model.db.get_one(t.Calibration, digest).out_of_fold:
            found[subject] = get_table(store, artifact)
    return found


def _record(
    run: Run,
    model: ModelState,
    version: t.Version,
    weighting_id: int,
    inputs: Digest,
    evaluated: _Evaluation,
    predictions: Digest,
) -> None:
    result, rules = evaluated.result, run.settings.approvals
    policy_change, mix_change, promotion = evaluated.moment
    # What a person has turned down, or the gates couldn't tell, never goes live without a person.
    turned_down = was_turned_down(model, version.training.scorer_digest)
    is_open = any(verdict.inconclusive for verdict in result.verdicts)
    evaluation = t.Evaluation(
        version_id=version.id,
        weighting_id=weighting_id,
        live_version_id=evaluated.live_id,
        policy_change_id=policy_change,
        mix_change_id=mix_change,
        promotion_id=promotion,
        inputs=inputs,
        required_approvals=max(rules.required, int(turned_down or is_open)),
        separate_approver=rules.separate_approver,
        predictions=predictions,
        details=result.details,
        run_id=run.id,
    )
    add(model.db, evaluation)
    weighting = model.db.get_one(t.Weighting, weighting_id)
    split, bound, why = weighting.split, version.calibration, why_stale(model, version)
    if weighting.binding(bound.scorer) != bound.binding:
        why = why or "The label policy or query mix changed during this evaluation."
    for verdict in (integrity.binding_current(why), *result.verdicts):
        model.db.add(t.Verdict(evaluation_id=evaluation.id, **asdict(verdict)))
    holdout = weighting.deciding("final_holdout")
    lineage = {
        "evaluation_id": evaluation.id,
        "version_id": version.id,
        "role_id": holdout.id,
        "role_hash": holdout.hash,
    }
    metrics = [
        {**lineage, "subject": subject, "segment": segment, "name": name, "value": _finite(value)}
        for (subject, segment), measured in result.metrics.items()
        for name, value in measured.items()
    ]
    if metrics:
        model.db.execute(sa.insert(t.Metric).execution_options(render_nulls=True), metrics)
    uses, budget = model.holdout_uses(split.holdout_generation), run.settings.roles.holdout_budget
    rows = "labels of the traffic" if weighting.traffic else "holdout rows"
    run.report(f"evaluate: version {version.number} on {holdout.rows:,} {rows}")
    if uses >= budget:
        run.report(
            f"evaluate: this holdout has judged {uses} scorers; new rows gather for its successor"
        )


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
