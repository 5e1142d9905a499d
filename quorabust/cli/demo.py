"""`quorabust demo`: the whole story, with the command that a user would type for each step."""

import itertools
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Option

from quorabust.api.model import Model
from quorabust.core.errors import QuorabustError, Refused
from quorabust.core.results import Block, Result, Table
from quorabust.core.settings import Settings
from quorabust.results.metrics import Metrics

if TYPE_CHECKING:
    import polars as pl

Shown = TypeVar("Shown", bound=Result)
_PAIR = ["question1", "question2"]


class Summary(Result):
    home: Path
    holdout: dict[str, Metrics | None]
    truth: dict[str, Metrics]
    refusal: str
    live: int | None
    synthetic: bool
    next: str

    @property
    def suggestion(self) -> None:
        return None

    def blocks(self) -> list[Block]:
        names = ("ece", "log_loss", "precision", "recall")
        return [
            "\nSummary, on synthetic data:",
            *(
                Table([title, *names], ([k, *(getattr(v, n) for n in names)] for k, v in rows))
                for title, rows in (
                    ("as reported", self.holdout.items()),
                    ("in truth", self.truth.items()),
                )
            ),
            f"Version {self.live} is live. To train on your own pairs: quorabust run FILE.csv",
            f"Next: {self.next}",
        ]


def demo(
    rows: Annotated[int, Option(min=3000, help="How many labelled pairs to generate.")] = 12_000,
) -> Result:
    """Promote a model, meet traffic with few duplicates, label 400 rows, and refit on them."""
    import polars as pl

    from quorabust.kinds.pairs.synthetic import generate_pairs

    # A new folder each time, and none of the user's settings: no team registry is touched.
    parent = Path(os.environ.get("QUORABUST_HOME") or ".quorabust").expanduser().resolve()
    home = next(p for n in itertools.count(1) if not (p := parent / f"demo-{n}").exists())
    home.mkdir(parents=True)
    model = Model.from_settings(Settings(home=home))
    pairs, traffic, labels, scored = (
        home / f"{n}.csv" for n in ("pairs", "traffic", "labels", "scored")
    )
    labelled = generate_pairs(rows).drop("grade")
    labelled.write_csv(pairs)
    world = generate_pairs(40_000, seed=1).drop("grade")
    world = world.filter((pl.col("is_duplicate") == 0) | (pl.int_range(pl.len()) % 12 == 0))
    seen, unseen = world[:3000], world[3000:]
    seen.select(_PAIR).write_csv(traffic)

    share, real = (f"{each['is_duplicate'].to_numpy().mean():.0%}" for each in (labelled, world))
    _say(f"1. Train on {rows:,} synthetic pairs, {share} of them duplicates, and promote.")
    first = _type("run pairs.csv", lambda: model.run(pairs))
    _type("approve 1", lambda: model.approve(1))
    _type("promote 1", lambda: model.promote(1))

    _say(f"2. The traffic reads alike, but only {real} of it is duplicates. The scores show it.")
    checked = _type("check traffic.csv", lambda: model.check(traffic))

    _say("3. Version 1 keeps serving, but it is stale, and can't be promoted or returned to.")
    try:
        _type("rollback --to 1", lambda: model.rollback(1))
        raise QuorabustError("`quorabust rollback --to 1` should have been refused.")
    except Refused as error:
        print(error, file=sys.stderr)
        refusal = error.message

    _say("4. The requested rows get labels (here, from the generator), which decide the refit.")
    wanted = pl.read_csv(str(checked.to_label)).select(_PAIR)
    wanted.join(seen, on=_PAIR).write_csv(labels)
    refit = _type("recalibrate --labels labels.csv", lambda: model.recalibrate(labels=labels))

    _say("5. The refit faces the same gates, and takes the same approval.")
    _type("approve 2", lambda: model.approve(2))
    live = _type("promote 2", lambda: model.promote(2))
    _type("predict traffic.csv --out scored.csv", lambda: model.predict(traffic, scored))

    return Summary(
        home=home,
        holdout={
            "version 1, on its holdout": first.holdout,
            f"version 1 (stale), on {len(wanted)} labels": refit.live_holdout,
            f"version 2 (refitted), on {len(wanted)} labels": refit.holdout,
        },
        truth={
            f"version {n}, on {len(unseen):,} unseen rows of traffic": _truth(model, unseen, n)
            for n in (1, 2)
        },
        refusal=refusal,
        live=live.live,
        synthetic=True,
        next=f"quorabust status --home {shlex.quote(os.path.relpath(home))}",
    )


def _truth(model: Model, rows: "pl.DataFrame", version: int) -> Metrics:
    from quorabust.core.arrays import Sample
    from quorabust.metrics.summary import summarise

    answer = model.load(version).predict(*rows.select(_PAIR))
    sample = Sample.of(answer.probs, rows["is_duplicate"])
    return Metrics(**summarise(sample, answer.decision_threshold))


def _say(sentence: str) -> None:
    print(f"\n{sentence}", file=sys.stderr)


def _type(words: str, operation: Callable[[], Shown]) -> Shown:
    _say(f"$ quorabust {words}")
    result = operation()
    print(getattr(result, "message", result), file=sys.stderr)
    return result
