"""`quorabust demo`: the whole story, through the same commands that a user types."""

import itertools
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import quorabust
from quorabust.cli import judging, running, scoring
from quorabust.cli.app import Reply
from quorabust.core.errors import QuorabustError, Refused
from quorabust.core.settings import load_settings
from quorabust.presentation import next_step, paragraphs, table

if TYPE_CHECKING:
    import polars as pl

_PAIR = ["question1", "question2"]


def demo(
    rows: Annotated[int, Option(min=3000, help="How many labelled pairs to generate.")] = 12_000,
) -> Reply:
    """Promote a model, meet traffic with few duplicates, label 400 rows, and refit on them."""
    home = _own_workspace()
    with running.flows("refit", load_settings()):
        import polars as pl

        from quorabust.kinds.pairs.synthetic import generate_pairs

        pairs, traffic, labels = (str(home / f"{n}.csv") for n in ("pairs", "traffic", "labels"))
        labelled = generate_pairs(rows).drop("grade")
        labelled.write_csv(pairs)
        world = generate_pairs(40_000, seed=1).drop("grade")
        world = world.filter((pl.col("is_duplicate") == 0) | (pl.int_range(pl.len()) % 12 == 0))
        seen, unseen = world[:3000], world[3000:]
        seen.select(_PAIR).write_csv(traffic)

        share, real = (
            f"{each['is_duplicate'].to_numpy().mean():.0%}" for each in (labelled, world)
        )
        _say(f"1. Train on {rows:,} synthetic pairs, {share} of them duplicates, and promote.")
        first = _type("run pairs.csv", lambda: running.run([pairs]))
        _type("approve 1", lambda: judging.approve(1))
        _type("promote 1", lambda: judging.promote(1))

        _say(
            f"2. The traffic reads alike, but only {real} of it is duplicates. The scores show it."
        )
        checked = _type("check traffic.csv", lambda: running.check([traffic]))

        _say("3. Version 1 keeps serving, but it is stale, and can't be promoted or returned to.")
        refusal = _type("rollback --to 1", lambda: judging.rollback(1), refused=True)

        _say("4. The requested rows get labels (here, from the generator), which decide the refit.")
        wanted = pl.read_csv(checked["to_label"]).select(_PAIR)
        wanted.join(seen, on=_PAIR).write_csv(labels)
        refit = _type(
            "recalibrate --labels labels.csv", lambda: running.recalibrate(None, [labels])
        )

        _say("5. The refit faces the same gates, and takes the same approval.")
        _type("approve 2", lambda: judging.approve(2))
        live = _type("promote 2", lambda: judging.promote(2))
        scored = str(home / "scored.csv")
        _type("predict traffic.csv --out scored.csv", lambda: scoring.predict([traffic], scored))

    figures = {
        "version 1, on its holdout": first["holdout"],
        f"version 1 (stale), on {len(wanted)} labels": refit["live_holdout"],
        f"version 2 (refitted), on {len(wanted)} labels": refit["holdout"],
    }
    truth = {
        f"version {n}, on {len(unseen):,} unseen rows of traffic": _truth(unseen, n) for n in (1, 2)
    }
    metrics = ("ece", "log_loss", "precision", "recall")
    step = f"quorabust status --home {shlex.quote(os.path.relpath(home))}"
    text = paragraphs(
        "\nSummary, on synthetic data:",
        *(
            table([title, *metrics], ([k, *map(v.get, metrics)] for k, v in found.items()))
            for title, found in (("as reported", figures), ("in truth", truth))
        ),
        f"Version {live['live']} is live. To train on your own pairs: quorabust run FILE.csv",
        next_step(step),
    )
    data = {"home": str(home), "holdout": figures, "truth": truth, "refusal": refusal["error"]}
    return Reply({**data, "live": live["live"], "synthetic": True, "next": step}, text)


def _truth(rows: "pl.DataFrame", version: int) -> dict[str, float | None]:
    from quorabust.core.arrays import Sample
    from quorabust.metrics.summary import summarise

    answer = quorabust.load(version=version).predict(*rows.select(_PAIR))
    return summarise(Sample.of(answer.probs, rows["is_duplicate"]), answer.decision_threshold)


def _own_workspace() -> Path:
    """A new folder each time, and none of the user's settings: no team registry is touched."""
    parent = Path(os.environ.get("QUORABUST_HOME") or ".quorabust").expanduser().resolve()
    home = next(p for n in itertools.count(1) if not (p := parent / f"demo-{n}").exists())
    home.mkdir(parents=True)
    (home / "quorabust.toml").touch()
    for name in [name for name in os.environ if name.upper().startswith("QUORABUST_")]:
        del os.environ[name]
    os.environ.update(QUORABUST_HOME=str(home), QUORABUST_CONFIG=str(home / "quorabust.toml"))
    print("Starting Prefect...", file=sys.stderr)
    return home


def _say(sentence: str) -> None:
    print(f"\n{sentence}", file=sys.stderr)


def _type(words: str, command: Callable[[], Reply], refused: bool = False) -> dict[str, Any]:
    print(f"\n$ quorabust {words}", file=sys.stderr)
    try:
        reply = command()
    except Refused as refusal:
        if not refused:
            raise
        print(refusal, file=sys.stderr)
        return {"error": refusal.message}
    if refused:
        raise QuorabustError(f"`quorabust {words}` should have been refused.")
    said = reply.data.get("message") or reply.text.partition("\n\nNext:")[0]
    print(said, file=sys.stderr)
    return reply.data
