"""`quorabust demo`: the whole story, through the same commands that a user types."""

import itertools
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from quorabust.cli import judging, running, scoring
from quorabust.cli.app import Reply
from quorabust.errors import QuorabustError, Refused
from quorabust.presentation import next_step, paragraphs, table
from quorabust.settings import load_settings

_PAIR = ["question1", "question2"]


def demo(
    rows: Annotated[int, Option(min=3000, help="How many labelled pairs to generate.")] = 12_000,
) -> Reply:
    """Promote a model, shift its traffic, see it refused, refit it and promote again."""
    home = _own_workspace()
    with running.flows("refit", load_settings()):
        import polars as pl

        from quorabust.kinds.pairs.synthetic import generate_pairs

        pairs, traffic, labels = (str(home / f"{n}.csv") for n in ("pairs", "traffic", "labels"))
        generate_pairs(rows).drop("grade").write_csv(pairs)
        cooking = generate_pairs(3000, topic="cooking").drop("grade")
        cooking.select(_PAIR).write_csv(traffic)

        _say(f"1. Train on {rows:,} synthetic pairs about software, then approve and promote.")
        first = _type("run pairs.csv", lambda: running.run([pairs]))
        _type("approve 1", lambda: judging.approve(1))
        _type("promote 1", lambda: judging.promote(1))

        _say("2. The traffic turns to cooking.")
        checked = _type("check traffic.csv", lambda: running.check([traffic]))

        _say("3. Version 1 keeps serving, but it is stale, and can't be promoted or returned to.")
        refusal = _type("rollback --to 1", lambda: judging.rollback(1), refused=True)

        _say(
            "4. The requested rows get labels (here, from the generator), and the map is refitted."
        )
        wanted = pl.read_csv(checked["to_label"]).select(_PAIR)
        wanted.join(cooking, on=_PAIR).write_csv(labels)
        refit = _type(
            "recalibrate --labels labels.csv", lambda: running.recalibrate(None, [labels])
        )

        _say("5. The refit passes the same gates, and takes the same approval.")
        _type("approve 2", lambda: judging.approve(2))
        live = _type("promote 2", lambda: judging.promote(2))
        scored = str(home / "scored.csv")
        _type("predict traffic.csv --out scored.csv", lambda: scoring.predict([traffic], scored))

    figures = {
        "version 1, software": first["holdout"],
        "version 1, cooking (stale)": refit["live_holdout"],
        "version 2, cooking (refitted)": refit["holdout"],
    }
    metrics = ("roc_auc", "log_loss", "ece", "f1")
    step = f"quorabust history --home {shlex.quote(os.path.relpath(home))}"
    text = paragraphs(
        "\nSummary, on synthetic data:",
        table(["holdout", *metrics], ([k, *map(v.get, metrics)] for k, v in figures.items())),
        f"Version {live['live']} is live. To train on your own pairs: quorabust run FILE.csv",
        next_step(step),
    )
    data = {"home": str(home), "holdout": figures, "refusal": refusal["error"], "next": step}
    return Reply({**data, "live": live["live"], "synthetic": True}, text)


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
