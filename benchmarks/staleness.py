"""Shifts of mix and policy on real data: are they noticed, and is the refit calibrated?

    python benchmarks/staleness.py DATA_FOLDER [SCENARIO...]

The folder holds quora.csv, medical.csv and stsb.csv. Figures are means over seeds 0 to 4.
"""

from pathlib import Path

import numpy as np
import polars as pl

from quorabust import load
from quorabust.arrays import Sample
from quorabust.data import cells
from quorabust.data.graph import QuestionGraph
from quorabust.data.keys import with_keys
from quorabust.kinds import get_kind
from quorabust.kinds.pairs.synthetic import generate_pairs
from quorabust.metrics.probability import ece, excess_ece
from quorabust.mix.sample import as_mix, draw
from quorabust.mix.shift import find_shift
from quorabust.settings import MixSettings

from harness import SEEDS, quorabust, run_scenarios, saved, show, spread, workspace

KIND = get_kind("pairs")
PAIR = list(KIND.inputs)
AUTOMATIC = {"QUORABUST_APPROVALS__REQUIRED": 0}


def predicted(rows: pl.DataFrame, version: int | None = None) -> Sample:
    segments = rows["segment"] if "segment" in rows.columns else None
    prediction = load(version=version).predict(*rows.select(PAIR), segments=segments)
    return Sample.of(prediction.probs, rows["is_duplicate"])


def alarms(data: Path) -> None:
    """Unseen traffic shares no question with the rows that set the mix."""
    quora, medical = (
        pl.read_csv(data / name).select(*PAIR, segment=pl.lit(None, pl.String))
        for name in ("quora.csv", "medical.csv")
    )
    component = QuestionGraph.of(with_keys(quora, KIND.inputs)).row_components()

    def count(quora_rows: int, medical_rows: int) -> str:
        shifts = []
        for trial in range(100):
            known = (np.random.default_rng(trial).random(component.max() + 1) < 0.6)[component]
            mix = as_mix(draw([quora.filter(known)], KIND, seed=trial), KIND)[1]
            parts = [
                quora.filter(~known).sample(quora_rows, seed=trial),
                medical.sample(medical_rows, seed=trial),
            ]
            traffic = as_mix(draw(parts, KIND), KIND)[1]
            shifts.append(find_shift(mix, traffic, KIND, MixSettings().min_shift))
        distances = spread([shift.distance for shift in shifts])
        return f"{sum(shift.moved for shift in shifts)} of 100; distance {distances}"

    for rows in (500, 2000, 10_000):
        show(f"false alarms on {rows:,} unseen Quora rows", count(rows, 0))
    show("detections on 2,000 rows, 20% medical", count(1600, 400))


def medical(data: Path) -> None:
    rows, stale, refitted, later, words = pl.read_csv(data / "medical.csv"), [], [], [], set()
    rows = rows.with_columns(cells.text(rows[name]) for name in PAIR)  # as they are asked for
    for seed in SEEDS:
        with workspace(**AUTOMATIC, QUORABUST_SEED=seed) as home:
            quorabust("run", data / "quora.csv")
            asked = quorabust("check", saved(rows.select(PAIR), home / "traffic.csv"), expect=(3,))
            wanted = pl.read_csv(asked.json["to_label"]).select(PAIR)
            others = rows.join(wanted, on=PAIR, how="anti")
            labels = saved(rows.join(wanted, on=PAIR, how="semi"), home / "labels.csv")
            refit = quorabust("recalibrate", "--labels", labels, expect=(0, 3)).json
            stale.append(ece(predicted(others, 1)))
            refitted.append(ece(predicted(others, refit["version"])))
            rerun = quorabust("run", data / "quora.csv", expect=(0, 3)).json
            later.append(ece(predicted(others, rerun["version"])))
            kept = quorabust("show", rerun["version"]).json["data"]["has_refit_labels"]
            words.add((asked.json["outcome"], len(wanted), refit["state"], rerun["state"], kept))
    show("medical: check, rows asked for, refit, next run, labels kept", str(sorted(words)))
    show(f"ECE on the other {len(others):,} medical rows, stale", spread(stale))
    show("  after the refit", spread(refitted))
    show("  after the next run", spread(later))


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
            failed = [gate["sentence"] for gate in checked["gates"] if not gate["passed"]]
            outcomes.append((checked["outcome"], checked["state"], *failed))
            fresh = generate_pairs(10_000, 200 + seed, segments=after)
            for name, values in excess.items():
                part = fresh if name == "overall" else fresh.filter(segment=name)
                values.append(excess_ece(predicted(part, checked["version"])))
    show("segments 90/10 to 30/70", str(sorted(outcomes)))
    for name, values in excess.items():
        show(f"  excess ECE on new rows, {name}", spread(values))


def growth(data: Path) -> None:
    from quorabust.cli.exporting import export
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
                export(run["version"], roles=home / str(step))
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
    run_scenarios(alarms, medical, segments, policy, growth)
