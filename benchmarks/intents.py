"""Intents on the official test splits, which choose nothing.

    python benchmarks/intents.py DATA_FOLDER [banking] [few_shot] [clinc] [clinc_large]

Each seed is a model of its own in one workspace, so texts are encoded once.
"""

from pathlib import Path
from typing import Any

import polars as pl

from harness import (
    SEEDS,
    environment,
    quorabust,
    run_scenarios,
    saved,
    show,
    show_holdouts,
    workspace,
)

FIGURES = ("accuracy", "ece", "excess_ece", "withheld", "accuracy_when_answered")


def train(name: str, seed: int, candidate: str, *words: object) -> dict[str, Any]:
    options = ("--kind", "intents", "--name", f"{name}{seed}", "--seed", seed)
    return quorabust("run", *words, *options, "--candidate", candidate, expect=(0, 3)).json


def banking(data: Path) -> None:
    """It has no validation split, so tuning and calibration are drawn from its train file."""
    words = (data / "banking77-train.csv", "--pin", f"final_holdout={data}/banking77-test.csv")
    with workspace():
        for candidate in ("embedding", "lexical", "zero-shot"):
            runs = [train("banking", seed, candidate, *words) for seed in SEEDS]
            show_holdouts(f"BANKING77, {candidate}", runs, *FIGURES)
        found = quorabust("show", 1, "--name", "banking0").json["audit"]
        show("BANKING77, training rows dropped as overlaps", str(found["overlapping_rows"]))


def few_shot(data: Path) -> None:
    """All roles but the holdout come out of these few examples."""
    rows, test = pl.read_csv(data / "banking77-train.csv"), data / "banking77-test.csv"
    with workspace() as home:
        for shots in (5, 10, 25):
            runs = []
            for seed in SEEDS:
                few = rows.sample(fraction=1, shuffle=True, seed=seed).group_by("label").head(shots)
                words = (saved(few, home / "few.csv"), "--pin", f"final_holdout={test}")
                runs.append(train(f"few{shots}-", seed, "embedding", *words))
            show_holdouts(f"BANKING77, {shots} examples a label", runs, *FIGURES[:3])


def clinc(data: Path, candidates: tuple[str, ...] = ("embedding", "lexical")) -> None:
    pins = {"train": "train", "val": "validation", "test": "final_holdout"}
    words = [
        word
        for part, role in pins.items()
        for scope in ("", "oos-")
        for word in ("--pin", f"{role}={data}/clinc150-{scope}{part}.csv")
    ]
    # Only 100 validation texts are out of scope, so 90% on new ones takes a margin.
    settings = {"QUORABUST_INTENTS__OTHER_LABEL": "oos", "QUORABUST_DECISION__REJECT_OTHER": 0.93}
    with workspace(**settings):
        for candidate in candidates:
            runs = [train("clinc", seed, candidate, *words) for seed in SEEDS]
            figures = (*FIGURES[:3], "other_rejected", "answered_and_right")
            show_holdouts(f"CLINC150, {candidate}", runs, *figures)
        found = quorabust("show", 1, "--name", "clinc0").json["audit"]
        show("CLINC150, rows dropped as overlaps", str(found["overlapping_rows"]))


def clinc_large(data: Path) -> None:
    with environment(QUORABUST_EMBEDDING__MODEL="sentence-transformers/all-mpnet-base-v2"):
        show("With all-mpnet-base-v2:", "")
        clinc(data, ("embedding",))


if __name__ == "__main__":
    run_scenarios(banking, few_shot, clinc, clinc_large)
