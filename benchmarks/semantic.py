"""The semantic candidates for pairs: quality, and speed beside sentence-transformers.

    python benchmarks/semantic.py DATA_FOLDER [encoding] [embedding] [stack]

`stack` fine-tunes a cross-encoder twice, with the `cross_encoder` settings of the environment.
"""

from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

from quorabust import load
from quorabust.core.settings import CrossEncoderSettings, EmbeddingSettings
from quorabust.neural.encoder import convert, unit
from quorabust.neural.pair_model import build_pair_model, pair_logits
from quorabust.neural.pretrained import fetch

from harness import SEEDS, clock, quorabust, run_scenarios, saved, show, show_holdouts, workspace

PAIR = ["question1", "question2"]
QUALITY = ("roc_auc", "log_loss", "ece")


def race(title: str, count: int, contestants: dict[str, Callable[[], object]]) -> None:
    """Ratios are to the first."""
    rounds = [[clock(work) for work in contestants.values()] for _ in range(3)]
    seconds = [median(times) for times in zip(*rounds, strict=True)]
    for name, taken in zip(contestants, seconds, strict=True):
        show(f"{title}, {name}", f"{count / taken:,.0f} a second ({seconds[0] / taken:.1f}x)")


def encoding(data: Path) -> None:
    from sentence_transformers import CrossEncoder, SentenceTransformer

    theirs = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    ours, reranker = (
        convert(fetch(EmbeddingSettings().model)),
        "cross-encoder/ms-marco-MiniLM-L6-v2",
    )
    their_pairs, recipe = (
        CrossEncoder(reranker, device="cpu"),
        CrossEncoderSettings(model=reranker, epochs=0, max_tokens=512),
    )
    examples = pl.read_csv(data / "quora.csv").select(PAIR).head(200).rows()
    our_pairs = build_pair_model(recipe, examples, np.zeros(200, bool), 0)

    def measure(name: str, count: int) -> None:
        pairs = pl.read_csv(data / name).select(PAIR).tail(count).rows()
        texts = list({text for pair in pairs for text in pair})
        race(
            f"{name}, texts",
            len(texts),
            {
                "sentence-transformers": lambda: theirs.encode(texts),
                "ours": lambda: ours.encode(texts),
            },
        )
        cosines = (unit(ours.encode(texts[:300])) * theirs.encode(texts[:300])).sum(axis=1)
        show(
            "  cosine of our vector with theirs", f"{cosines.mean():.4f}, least {cosines.min():.4f}"
        )
        race(
            f"{name}, pairs",
            count,
            {
                "CrossEncoder": lambda: their_pairs.predict(pairs),
                "ours": lambda: pair_logits(our_pairs, pairs),
            },
        )
        both = pair_logits(our_pairs, pairs[:300]), their_pairs.predict(pairs[:300])
        show("  correlation of our logits with theirs", f"{np.corrcoef(both)[0, 1]:.4f}")

    measure("quora.csv", 2000)
    measure("medical.csv", 500)


def embedding(data: Path) -> None:
    """Every seed is a model of its own in one workspace, so texts are encoded once."""
    candidate, rows = ("--candidate", "embedding"), pl.read_csv(data / "quora.csv")
    with workspace() as home:
        first = quorabust("run", saved(rows.head(len(rows) * 9 // 10), home / "a.csv"), *candidate)
        second = quorabust("run", data / "quora.csv", *candidate)
        show(
            "first run, on 90% of the rows", f"{first.seconds:.0f} s, {first.peak_megabytes:.0f} MB"
        )
        show(
            "a retrain on all of them",
            f"{second.seconds:.0f} s ({second.seconds / first.seconds:.0%})",
        )
        for name, chosen in (
            ("quora", "embedding"),
            ("medical", "embedding"),
            ("medical", "lexical"),
        ):
            words = ("run", data / f"{name}.csv", "--candidate", chosen)
            runs = [
                quorabust(*words, "--seed", seed, "--name", f"{name}{seed}", expect=(0, 3)).json
                for seed in SEEDS
            ]
            show_holdouts(f"{name}.csv, {chosen}", runs, *QUALITY)


def stack(data: Path) -> None:
    for name in ("quora.csv", "medical.csv"):
        with workspace() as home:
            versions = {}
            for candidate in ("cross-encoder", "cascade", "embedding", "lexical"):
                run = quorabust("run", data / name, "--candidate", candidate, expect=(0, 3))
                figures = ", ".join(f"{m} {run.json['holdout'][m]:.4f}" for m in QUALITY)
                show(
                    f"{name}, {candidate}", f"{figures}; {run.json['state']} in {run.seconds:.0f} s"
                )
                versions[candidate] = load(version=run.json["version"])
            quorabust("export", 1, "--roles", home / "roles")
            holdout = pl.read_csv(home / "roles/final_holdout.csv").select(PAIR)
            holdout = holdout.sample(min(2000, len(holdout)), seed=0)
        scoring = {k: lambda v=v, rows=holdout: v.predict(*rows) for k, v in versions.items()}
        race(f"{name}, pairs", len(holdout), scoring)


if __name__ == "__main__":
    run_scenarios(encoding, embedding, stack)
