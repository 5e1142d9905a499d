"""Quality, time and memory of `quorabust run`, beside the plain baseline.

    python benchmarks/retraining.py DATA_FOLDER [--also OTHER_BASELINE.py]

The folder holds quora.csv and lcqmc.tsv. A second baseline script, if given, is timed as well.
"""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import mean, median

import polars as pl

from harness import (
    clock,
    environment,
    prefect_home,
    prefect_server,
    quorabust,
    show,
    timed,
    workspace,
)

ROUNDS = 5
BASELINE = Path(__file__).with_name("baseline.py")


def quality(path: Path) -> None:
    from sklearn.metrics import roc_auc_score

    from quorabust import load

    runs, gaps, plain = [], [], []
    for seed in range(5):
        with workspace() as home:
            runs.append(quorabust("run", path, "--seed", seed).json)
            quorabust("export", 1, "--roles", home / "roles")
            rows = pl.read_csv(home / "roles/final_holdout.csv")
            probs = load(version=1).predict(rows["question1"], rows["question2"]).probs
            plain.append(roc_auc_score(rows["is_duplicate"], probs))
            roles = quorabust("show", 1).json["data"]["roles"].values()
        rate = sum(role["positives"] for role in roles) / sum(role["rows"] for role in roles)
        for role, share in zip(roles, (0.7, 0.1, 0.1, 0.1), strict=True):
            gaps += [abs(role["fraction"] - share), abs(role["positives"] / role["rows"] - rate)]
    for subject, title in (("holdout", runs[0]["candidate"]), ("control", "control")):
        for metric in ("roc_auc", "log_loss", "ece", "excess_ece", "f1"):
            values = [run[subject][metric] for run in runs]
            spread = f"{min(values):.4f} to {max(values):.4f}"
            show(f"{path.name}, {title}, {metric}", f"{mean(values):.4f} ({spread})")
    show(f"{path.name}, roc_auc on the unweighted holdout", f"{mean(plain):.4f}")
    show(f"{path.name}, worst gap of a role's share or positive rate", f"{max(gaps):.4f}")


def wall_times(path: Path, scripts: list[Path]) -> None:
    seconds, memory = defaultdict(list), []
    with prefect_server():
        for _ in range(ROUNDS):
            for script in scripts:
                seconds[script.name].append(timed(sys.executable, script, path).seconds)
            seconds["import prefect"].append(timed(sys.executable, "-c", "import prefect").seconds)
            with workspace():
                first = quorabust("run", path)
                seconds["run, server up"].append(first.seconds)
                memory.append(first.peak_megabytes)
                seconds["run on unchanged data"].append(quorabust("run", path).seconds)
                for words in (["status"], ["list"], ["approve", 1]):
                    seconds[words[0]].append(quorabust(*words).seconds)
            with workspace(QUORABUST_APPROVALS__REQUIRED=0):
                quorabust("run", path)
                with_new_objective = ["env", "QUORABUST_DECISION__OBJECTIVE=accuracy"]
                refit = timed(*with_new_objective, sys.executable, "-m", "quorabust", "recalibrate")
                seconds["recalibrate"].append(refit.seconds)
        flow_times(path, seconds)
    with prefect_home():
        for number in range(ROUNDS + 1):
            with workspace():
                name = "run, no server" + ("" if number else ", first ever use of Prefect")
                seconds[name].append(quorabust("run", path).seconds)
    for name, values in seconds.items():
        ratios = (f"{median(values) / median(seconds[s.name]):.2f}x {s.name}" for s in scripts)
        show(name, f"{median(values):.2f} s ({', '.join(ratios)})")
    show("peak memory of a run", f"{max(memory):.0f} MB")


def flow_times(path: Path, seconds: dict[str, list[float]]) -> None:
    """The flows called from Python, where imports are already paid for."""
    from quorabust.flows.refit import recalibrate
    from quorabust.flows.retrain import retrain

    def time_flow(name: str, flow: Callable[..., object], *arguments: object) -> None:
        # While it stores the last run's logs, Prefect's server may answer 503, at a cost of 2 s.
        time.sleep(4)
        seconds[name].append(clock(flow, *arguments))

    for _ in range(ROUNDS):
        with workspace(QUORABUST_APPROVALS__REQUIRED=0):
            time_flow("retrain flow", retrain, [str(path)])
            time_flow("retrain flow on unchanged data", retrain, [str(path)])
            with environment(QUORABUST_DECISION__OBJECTIVE="accuracy"):
                time_flow("recalibrate flow", recalibrate)


def scoring(path: Path) -> None:
    from quorabust import load

    from baseline import Baseline, four_roles

    *fitting, holdout = four_roles(str(path))
    baseline = Baseline(*fitting)
    with workspace():
        for candidate in ("lexical", "control"):
            quorabust("run", path, "--candidate", candidate, expect=(0, 3))
        predictors = {"lexical": load(version=1), "control": load(version=2)}
    for rows in (holdout[:100], holdout, fitting[0]):
        first, second = rows["question1"].tolist(), rows["question2"].tolist()
        times = defaultdict(list)
        for _ in range(ROUNDS):
            times["baseline"].append(clock(baseline.predict, rows))
            for name, predictor in predictors.items():
                times[name].append(clock(predictor.predict, first, second))
        for name, values in times.items():
            ratio = median(times["baseline"]) / median(values)
            rate = f"{len(rows) / median(values):,.0f} pairs/s ({ratio:.1f}x)"
            show(f"scoring {len(rows):,} pairs in process, {name}", rate)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--also", type=Path)
    arguments = parser.parse_args()
    quora = arguments.data / "quora.csv"
    wall_times(quora, [BASELINE, *filter(None, [arguments.also])])
    with prefect_server():
        scoring(quora)
        quality(quora)
        quality(arguments.data / "lcqmc.tsv")
