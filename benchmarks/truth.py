"""Play the user: hand over traffic, label what is asked for, and measure the truth on other rows.

The truth is computed here, from served probabilities, with none of Quorabust's own metrics.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from quorabust import load

from harness import saved, typed, workspace

PAIR = ["question1", "question2"]


def binned_error(probs: np.ndarray, labels: np.ndarray) -> float:
    bins = np.minimum((probs * 10).astype(int), 9)
    return float(np.abs(np.bincount(bins, probs - labels)).sum() / len(probs))


@dataclass(frozen=True)
class Truth:
    probs: np.ndarray
    marked: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, rows: pl.DataFrame, version: int | None = None) -> "Truth":
        answer = load(version=version).predict(*rows.select(PAIR))
        labels = rows["is_duplicate"].to_numpy() > 0
        return cls(np.array(answer.probs), np.array(answer.is_duplicate), labels)

    def __getitem__(self, rows: np.ndarray) -> "Truth":
        return Truth(self.probs[rows], self.marked[rows], self.labels[rows])

    @property
    def ece(self) -> float:
        return binned_error(self.probs, self.labels)

    @property
    def precision(self) -> float:
        return float(self.labels[self.marked].mean()) if self.marked.any() else np.nan

    @property
    def log_loss(self) -> float:
        return float(-np.log(np.where(self.labels, self.probs, 1 - self.probs)).mean())


def read_pairs(path: Path) -> pl.DataFrame:
    rows = pl.read_csv(path).select(pl.col(PAIR).str.strip_chars(), "is_duplicate")
    return rows.filter(pl.all_horizontal(pl.col(PAIR).str.len_chars() > 0)).unique(
        PAIR, maintain_order=True
    )


@contextmanager
def live_model(rows: pl.DataFrame, seed: int, *flags: str) -> Iterator[Path]:
    with workspace(QUORABUST_SEED=seed) as home:
        typed("run", saved(rows, home / "source.csv"), *(flags or ("--candidate", "lexical")))
        release(1)
        yield home


def release(version: int) -> None:
    """Whatever the gates say, since the benchmark wants to see what would be served."""
    gates = typed("show", version)["gates"]
    waivers = [w for g in gates if g["verdict"] == "fail" for w in ("--waive", g["gate"])]
    typed("approve", version, *waivers, "--reason", "to be measured")
    assert typed("promote", version).get("live") == version


def check(home: Path, traffic: pl.DataFrame, without: str | None = "is_duplicate") -> Any:
    return typed("check", saved(traffic.drop(without or []), home / "traffic.csv"))


def answer(
    home: Path, traffic: pl.DataFrame, on: list[str] = PAIR, label: str = "is_duplicate"
) -> Any:
    """Fill in one sheet, and refit on it."""
    (path := home / "sheet.csv").unlink(missing_ok=True)
    typed("to-label", "--out", path)
    sheet = pl.read_csv(path, infer_schema=False).drop(label)
    known = traffic.select(pl.col(on).cast(pl.String), label).unique(on)
    return typed("recalibrate", "--labels", saved(sheet.join(known, on=on, how="left"), path))


def with_share(rows: pl.DataFrame, share: float, label: str = "is_duplicate") -> pl.DataFrame:
    """As many of the rows as can be, with this share of them positive."""
    yes, no = (rows.filter((pl.col(label) > 0) == side) for side in (True, False))
    count = min(len(yes) / share, len(no) / (1 - share))
    both = pl.concat([yes.head(int(count * share)), no.head(int(count * (1 - share)))])
    return both.sample(fraction=1, shuffle=True, seed=0)
