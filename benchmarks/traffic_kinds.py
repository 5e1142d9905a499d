"""The same question as traffic.py asks, for intents and rankings.

python benchmarks/traffic_kinds.py DATA_FOLDER [SCENARIO...]
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl

from quorabust import load
from quorabust.core.settings import Settings
from quorabust.data.features import flattened
from quorabust.data.sources import open_sources
from quorabust.datasets.snapshot import take_snapshot
from quorabust.kinds.lookup import get_kind

from harness import SEEDS, copy_of, run_scenarios, saved, show_all, typed
from truth import answer, binned_error, check, live_model, release

DRAWS = 4


def _shuffled(rows: pl.DataFrame, seed: int) -> pl.DataFrame:
    return rows.sample(fraction=1, shuffle=True, seed=seed)


def intents(data: Path) -> None:
    """CLINC150 has 1% of its labelled rows out of scope. The traffic has 40%."""

    def read(*names: str) -> pl.DataFrame:
        return pl.concat(pl.read_csv(data / f"clinc150-{name}.csv") for name in names)

    def measure(title: str, rows: pl.DataFrame) -> None:
        served = load().predict(rows["text"])
        right, probs = (
            np.array(served.best_label) == rows["label"].to_numpy(),
            np.array(served.probs),
        )
        answered = np.array([choice is not None for choice in served.choice])
        figures[f"{title}: true ECE"].append(binned_error(probs, right))
        figures[f"{title}: answers that are right"].append(float(right[answered].mean()))
        figures[f"{title}: their mean confidence"].append(float(probs[answered].mean()))

    figures: dict[str, list] = defaultdict(list)
    for seed in SEEDS:
        known = _shuffled(read("train", "val", "test"), seed)
        others = _shuffled(read("oos-train", "oos-val", "oos-test"), seed)
        others = others.with_columns(label=pl.lit("other"))
        source, like_it = pl.concat([known[:15_000], others[:150]]), known[15_000:20_000]
        traffic = _shuffled(pl.concat([known[20_000:20_675], others[150:600]]), seed)
        rest = pl.concat([known[21_000:21_900], others[600:]])
        with live_model(source, seed, "--kind", "intents", "--candidate", "lexical") as home:
            measure("intents, 40% out of scope, stale", rest)
            inverted = like_it[:500].with_columns(pl.col("label").shuffle(seed))
            for name, rows in (("honest", like_it[:500]), ("shuffled", inverted)):
                with copy_of(home) as copy:
                    night = typed(
                        "run",
                        saved(pl.concat([source, rows]), copy / "source.csv"),
                        "--candidate",
                        "control",
                    )
                figures[f"intents, 500 {name} arrivals: held"].append(len(night["held"]))
            for draw in range(DRAWS):
                for name, rows in (("no shift", like_it), ("40% out of scope", traffic)):
                    with copy_of(home) as copy:
                        found = check(copy, rows.sample(400, seed=draw), without=None)
                    said = f"{found['outcome']}, {found['calibration']['verdict']}"
                    figures[f"intents, {name}, check of 400 labelled rows"].append(said)
            figures["intents, 40% out of scope: check"].append(
                check(home, traffic, "label")["outcome"]
            )
            refit = answer(home, traffic, ["text"], "label")
            figures["intents, refit"].append(refit["state"])
            release(refit["version"])
            measure("intents, after 400 labels", rest)
    show_all(figures)


def rankings(data: Path) -> None:
    """Of MQ2008's 784 queries, 500 train. In the traffic, judges call only grade 2 relevant; or
    the ranker's candidates are worse, and three relevant documents in four are gone.
    """
    kind = get_kind("rankings", None)
    with open_sources([str(data / "mq2008.txt")], Settings()) as sources:
        table = take_snapshot(sources, kind, Settings().input).rows
    table = flattened(table.select("query_id", "features", grade="label")).with_row_index("doc_id")
    features = [name for name in table.columns if name.startswith("feature")]

    def error(rows: pl.DataFrame) -> float:
        probs = load().predict(rows["query_id"], features=rows[features].to_dict()).probs
        return binned_error(np.array(probs), rows["grade"].to_numpy() >= 1)

    figures: dict[str, list] = defaultdict(list)
    for seed in SEEDS:
        order = table["query_id"].unique().sort().shuffle(seed)
        source, pool, rest = (
            table.filter(pl.col("query_id").is_in(part.implode()))
            for part in (order[:500], order[500:620], order[620:])
        )
        rng = np.random.default_rng(seed)
        shifts = {
            "no shift": lambda rows: rows,
            "stricter judges": lambda rows: rows.with_columns(grade=(pl.col("grade") == 2) * 2),
            "worse candidates": lambda rows, rng=rng: rows.filter(
                (pl.col("grade") == 0) | pl.Series(rng.random(len(rows)) < 0.25)
            ),
        }
        with live_model(source, seed, "--kind", "rankings") as home:
            for name, shift in shifts.items():
                traffic, unseen = shift(pool), shift(rest)
                with copy_of(home) as copy:
                    figures[f"rankings, {name}: true ECE"].append(error(unseen))
                    figures[f"rankings, {name}: check"].append(
                        check(copy, traffic, "grade")["outcome"]
                    )
                    refit = answer(copy, traffic, ["query_id", "doc_id"], "grade")
                    said = f"stale: {typed('status')['stale']}, {refit['state']}"
                    figures[f"rankings, {name}: 40 queries labelled"].append(said)
                    if refit["version"] > 1:
                        release(refit["version"])
                    figures[f"rankings, {name}: true ECE after that"].append(error(unseen))
    show_all(figures)


if __name__ == "__main__":
    run_scenarios(intents, rankings)
