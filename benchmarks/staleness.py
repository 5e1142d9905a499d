"""Shifts of mix and policy on real data: are they noticed, and is the refit calibrated?

    python benchmarks/staleness.py DATA_FOLDER [SCENARIO...]

The folder holds quora.csv, medical.csv and stsb.csv. Figures are means over seeds 0 to 4.
"""

from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from quorabust import load
from quorabust.core.arrays import Sample
from quorabust.data.graph import QuestionGraph
from quorabust.data.keys import with_keys
from quorabust.kinds.lookup import get_kind
from quorabust.kinds.pairs.synthetic import generate_pairs
from quorabust.metrics.probability import ece, excess_ece

from harness import (
    SEEDS,
    copy_of,
    quorabust,
    run_scenarios,
    saved,
    show,
    show_all,
    spread,
    workspace,
)
from truth import Truth, check, live_model, read_pairs

KIND = get_kind("pairs")
PAIR = list(KIND.inputs)
AUTOMATIC = {"QUORABUST_APPROVALS__REQUIRED": 0}


def predicted(rows: pl.DataFrame, version: int | None = None) -> Sample:
    segments = rows["segment"] if "segment" in rows.columns else None
    prediction = load(version=version).predict(*rows.select(PAIR), segments=segments)
    return Sample.of(prediction.probs, rows["is_duplicate"])


def alarms(data: Path) -> None:
    """Here the traffic shares no question with the labelled rows, as a random row split's would."""
    quora, medical = (read_pairs(data / name) for name in ("quora.csv", "medical.csv"))
    component = QuestionGraph.of(with_keys(quora, KIND.inputs)).row_components()
    outcomes: dict[str, list[str]] = defaultdict(list)
    for seed in SEEDS:
        known = (np.random.default_rng(seed).random(component.max() + 1) < 0.6)[component]
        with live_model(quora.filter(known), seed) as home:
            for draw, (rows, others) in product(
                range(20), ((500, 0), (2000, 0), (10_000, 0), (1600, 400))
            ):
                parts = (
                    quora.filter(~known).sample(rows, seed=draw),
                    medical.sample(others, seed=draw),
                )
                with copy_of(home) as copy:
                    found = check(copy, pl.concat(parts))["outcome"]
                outcomes[f"{rows:,} unseen Quora rows and {others} medical ones"].append(found)
            outcomes["true ECE on all unseen rows"].append(Truth.of(quora.filter(~known)).ece)
    show_all(outcomes)


def segments(data: Path) -> None:
    before, after = {"forum": 0.9, "support": 0.1}, {"forum": 0.3, "support": 0.7}
    excess: dict[str, list[float]] = {"overall": [], "forum": [], "support": []}
    outcomes = []
    for seed in SEEDS:
        with workspace(**AUTOMATIC, QUORABUST_SEED=seed) as home:
            pairs = generate_pairs(300_000, seed, segments=before).drop("grade")
            quorabust("run", saved(pairs, home / "pairs.csv"))
            traffic = generate_pairs(3000, 100 + seed, segments=after).select(*PAIR, "segment")
            checked = quorabust("check", saved(traffic, home / "traffic.csv"), expect=(0, 3)).json
            failed = [gate["sentence"] for gate in checked["gates"] if gate["verdict"] == "fail"]
            outcomes.append((checked["outcome"], checked["state"], *failed))
            fresh = generate_pairs(10_000, 200 + seed, segments=after)
            for name, values in excess.items():
                part = fresh if name == "overall" else fresh.filter(segment=name)
                values.append(excess_ece(predicted(part, checked["version"])))
    show("segments 90/10 to 30/70", str(sorted(outcomes)))
    for name, values in excess.items():
        show(f"  excess ECE on new rows, {name}", spread(values))


def growth(data: Path) -> None:
    from quorabust import Model
    from quorabust.flows.retrain import retrain

    rows, errors, crossings, shifts, states = pl.read_csv(data / "quora.csv"), [], 0, 0, []
    for seed in SEEDS:
        shuffled = rows.sample(fraction=1, shuffle=True, seed=seed)
        with workspace(**AUTOMATIC, QUORABUST_SEED=seed) as home:
            trained: set[str] = set()
            for step in range(1, 19):
                source = saved(shuffled[: 5000 * step], home / "pairs.csv")
                run = retrain([str(source)]).as_json()
                states.append(run["state"])
                assert not run["held"]
                Model().export(run["version"], roles=home / str(step))
                questions = {
                    path.stem: set(pl.read_csv(path).select(PAIR).to_numpy().ravel())
                    for path in (home / str(step)).glob("*.csv")
                }
                trained |= questions.pop("train")
                crossings += sum(len(trained & others) for others in questions.values())
            events = quorabust("history").json["events"]
            shifts += sum(event["action"] == "query-mix" for event in events) - 1
            errors.append(ece(predicted(shuffled[90_000:])))
    counts = ", ".join(f"{state} {states.count(state)}" for state in sorted(set(states)))
    show("18 growing steps: states", counts)
    show("  trained questions in another role; false alarms", f"{crossings}; {shifts}")
    show("  ECE on the rows that never arrived", spread(errors))


def policy(data: Path) -> None:
    stale, refitted, statuses = [], [], set()
    for seed in SEEDS:
        with workspace(QUORABUST_SEED=seed):
            quorabust("label-policy", "set", "loose", "--positive-at", 3)
            for words in (["run", data / "stsb.csv"], ["approve", 1], ["promote", 1]):
                quorabust(*words)
            quorabust("run", data / "stsb.csv", "--candidate", "lexical", "--seed", seed + 10)
            quorabust("approve", 2)
            quorabust("label-policy", "set", "strict", "--positive-at", 4)
            promote = quorabust("promote", 2, expect=(0, 3)).status
            rollback = quorabust("rollback", "--to", 1, expect=(0, 3)).status
            refit = quorabust("recalibrate", expect=(0, 3)).json
            statuses.add((promote, rollback, refit["state"]))
            stale.append(refit["live_holdout"]["excess_ece"])
            refitted.append(refit["holdout"]["excess_ece"])
    show("STS-B, cut 3 to 4: exits of promote and rollback; the refit", str(sorted(statuses)))
    show("  excess ECE, stale", spread(stale))
    show("  excess ECE, refitted", spread(refitted))


if __name__ == "__main__":
    run_scenarios(alarms, segments, policy, growth)
