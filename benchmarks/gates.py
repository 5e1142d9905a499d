"""How often the default gates pass a good retrain, and refuse a bad one.

    python benchmarks/gates.py DATA_FOLDER [TRIALS]

In each trial the live version has seen 80% of a sample of quora.csv. Three challengers then face
it on the grown data's holdout, through the same freeze, calibration and gates as a run.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import polars as pl

from quorabust.calibration.bound import fit_calibration
from quorabust.calibration.maps import Curve, Map
from quorabust.core.binding import Binding
from quorabust.core.label_policy import declare
from quorabust.core.settings import Settings
from quorabust.core.verdicts import Verdict
from quorabust.data.sources import open_sources
from quorabust.datasets.audit import audit_snapshot
from quorabust.datasets.freeze import Freezer, Frozen
from quorabust.datasets.judgements import Policies
from quorabust.datasets.ledger import Ledger
from quorabust.datasets.snapshot import take_snapshot
from quorabust.decision.served import ThresholdChoice
from quorabust.kinds.lookup import get_kind
from quorabust.kinds.scorer import TrainingData
from quorabust.promotion.evaluation import evaluate_on_holdout
from quorabust.versions.predictor import Predictor

from harness import show_all

KIND, SETTINGS = get_kind("pairs"), Settings()
POLICIES = Policies([declare([], "default")])


def build(frozen: Frozen, seed: int, share_of_train: float = 1.0) -> Predictor:
    train, tuning, rows = (frozen.roles[name] for name in ("train", "tuning", "calibration"))
    train, outcomes = train.sample(fraction=share_of_train, seed=seed), KIND.outcomes
    scorer = KIND.scorer_class("lexical").fit(TrainingData(train, tuning, Settings(seed=seed)))
    labelled = outcomes.scored_rows(scorer, rows, "", Binding("", "", ""))
    calibration = fit_calibration(labelled, SETTINGS.calibration)
    scores, choice = (
        outcomes.score(scorer, calibration, tuning),
        ThresholdChoice(SETTINGS.decision, "tuning", ""),
    )
    policy = outcomes.choose_policy(choice, tuning, scores, labelled, calibration)
    return Predictor(KIND, scorer, calibration, policy, "")


def with_broken_map(predictor: Predictor) -> Predictor:
    """Overconfident: every logit is doubled. The order, and so the ROC-AUC, stays."""
    doubled = Map(method="temperature", curve=Curve(bounded=True, intercept=0, slopes={"logit": 2}))
    return replace(predictor, calibration=predictor.calibration.model_copy(update={"map": doubled}))


def trial(rows: pl.DataFrame, seed: int) -> dict[str, str]:
    """Each challenger's worst verdict."""
    first = Freezer(KIND, POLICIES, SETTINGS.roles, seed, Ledger()).freeze(
        rows[: len(rows) * 4 // 5]
    )
    grown = Freezer(KIND, POLICIES, SETTINGS.roles, seed, first.ledger, number=2).freeze(rows)
    live, honest = build(first, seed), build(grown, seed)
    challengers = {
        "an honest retrain": honest,
        "trained on a tenth": build(grown, seed, 0.1),
        "a broken calibration": with_broken_map(honest),
    }
    holdout = grown.roles["final_holdout"]
    results = {
        name: evaluate_on_holdout({"version": version, "live": live}, holdout, 0, SETTINGS.gates)
        for name, version in challengers.items()
    }
    return {name: worst(result.verdicts) for name, result in results.items()}


def worst(verdicts: list[Verdict]) -> str:
    if any(verdict.failed for verdict in verdicts):
        return "fail"
    return "pass" if all(verdict.passed for verdict in verdicts) else "inconclusive"


if __name__ == "__main__":
    trials = int(sys.argv[2]) if sys.argv[2:] else 40
    with open_sources([str(Path(sys.argv[1]) / "quora.csv")], SETTINGS) as sources:
        usable = audit_snapshot(take_snapshot(sources, KIND, SETTINGS.input), KIND).usable
    for size in (10_000, 100_000):
        verdicts: dict[str, list[str]] = defaultdict(list)
        for seed in range(trials):
            for name, verdict in trial(usable.sample(size, shuffle=True, seed=seed), seed).items():
                verdicts[f"{size:,} rows, {name}"].append(verdict)
        show_all(verdicts)
