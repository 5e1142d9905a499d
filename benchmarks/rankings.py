"""Rankings beside stock XGBRanker and global Platt scaling.

python benchmarks/rankings.py DATA_FOLDER [mq2008] [pooled] [buckets]
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from xgboost import XGBRanker

from quorabust import load
from quorabust.core.arrays import Sample
from quorabust.core.roles import ROLES
from quorabust.kinds.outcomes import Answer
from quorabust.kinds.rankings.synthetic import generate_rankings
from quorabust.metrics.probability import ece
from quorabust.metrics.ranking import by_query

from harness import SEEDS, quorabust, run_scenarios, saved, show, spread, workspace

FEATURES = pl.selectors.starts_with("feature_")


def retrain(*sources: Path, **options: object) -> None:
    from quorabust.flows.retrain import retrain  # once the server's address is set

    retrain(list(map(str, sources)), kind="rankings", **options)


def answer(rows: pl.DataFrame) -> Answer:
    query = {"query": rows["query"]} if "query" in rows.columns else {}
    return load(version=1).predict(rows["query_id"], features=rows.to_dict(), **query)


def mq2008(data: Path) -> None:
    """The rivals get the same roles."""
    figures = defaultdict(list)
    for seed in SEEDS:
        with workspace() as home:
            run = quorabust(
                "run", data / "mq2008.txt", "--kind", "rankings", "--seed", seed, expect=(0, 3)
            )
            quorabust("export", 1, "--roles", home / "roles")
            train, _, calibration, holdout = (
                pl.read_csv(home / f"roles/{role}.csv", infer_schema_length=None).sort("query_id")
                for role in ROLES
            )
            raw = [logit(answer(rows).raw_probs)[:, None] for rows in (calibration, holdout)]
            method = quorabust("show", 1).json["calibration"]["method"]
        platt = LogisticRegression(C=np.inf).fit(raw[0], calibration["grade"] > 0)
        stock = XGBRanker(random_state=seed)
        stock.fit(train.select(FEATURES).to_numpy(), train["grade"], qid=train["query_id"])
        judged = holdout.with_columns(positive=pl.col("grade") > 0, weight=1.0, group=0)
        ordering = by_query(judged, stock.predict(holdout.select(FEATURES).to_numpy()))
        for name in ("ndcg_at_10", "mrr", "log_loss", "ece"):
            figures[name].append(run.json["holdout"][name])
        figures["ndcg_at_10 of XGBRanker"].append(ordering["ndcg_at_10"].mean())
        figures["log_loss of global Platt"].append(
            log_loss(judged["positive"], platt.predict_proba(raw[1]))
        )
        show(f"seed {seed}", f"{method}; {run.json['message']} ({run.seconds:.1f} s)")
    for name, values in sorted(figures.items()):
        show(f"mq2008, {name}", spread(values))


def pooled(data: Path) -> None:
    """Each fifth of the queries is the holdout of one run."""
    lines, errors = (data / "mq2008.txt").read_text().splitlines(), []
    query = np.unique([line.split()[1] for line in lines], return_inverse=True)[1]
    for seed in SEEDS:
        fold, parts = np.random.default_rng(seed).permutation(query.max() + 1)[query] % 5, []
        for held in range(5):
            with workspace() as home:
                rest, test = home / "rest.txt", home / "test.txt"
                for path, chosen in ((rest, fold != held), (test, fold == held)):
                    path.write_text("\n".join(np.array(lines)[chosen]))
                retrain(rest, test, seed=seed, pins={str(test): "final_holdout"})
                quorabust("predict", test, "--version", 1, "--out", home / "out.csv")
                parts.append(pl.read_csv(home / "out.csv", columns=["grade", "prob"]))
        rows = pl.concat(parts)
        errors.append(ece(Sample.of(rows["prob"], rows["grade"] > 0)))
    show(f"mq2008, ECE of {len(rows):,} out-of-fold predictions", spread(errors))


def buckets(data: Path) -> None:
    """Generated BM25 scores, whose scale grows with the query's length."""
    for way in ("global", "auto"):
        errors, methods = [], set()
        for seed in SEEDS:
            with workspace(QUORABUST_CALIBRATION__QUERIES=way) as home:
                source = saved(generate_rankings(3000, seed).drop("similarity"), home / "rows.csv")
                retrain(source, external_version="1")
                methods.add(load(version=1).calibration.method)
                fresh = generate_rankings(3000, 100 + seed)
                sample = Sample.of(answer(fresh).probs, fresh["grade"] > 0)
            words = fresh["query"].str.count_matches(" ").to_numpy()
            errors.append(np.mean([ece(sample[words == n]) for n in np.unique(words)]))
        show(f"mean ECE of a bucket, {way} ({', '.join(sorted(methods))})", spread(errors))


if __name__ == "__main__":
    run_scenarios(mq2008, pooled, buckets)
