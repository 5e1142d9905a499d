"""Does anything grow faster than its input? All data here is generated.

python benchmarks/scale.py . [rows] [shapes] [kinds] [versions]
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl

from quorabust.kinds.intents.synthetic import generate_intents
from quorabust.kinds.pairs.synthetic import generate_pairs
from quorabust.kinds.rankings.synthetic import generate_rankings

from harness import Finished, environment, quorabust, run_scenarios, saved, show, workspace

PAIR = ["question1", "question2"]
LEXICAL = ("--candidate", "lexical")


def cost(finished: Finished) -> str:
    return f"{finished.seconds:.1f} s, {finished.peak_megabytes:,.0f} MB"


def whole_life(title: str, table: pl.DataFrame, kind: str = "pairs") -> float:
    with workspace() as home:
        source = saved(table.drop("grade") if kind == "pairs" else table, home / "rows.csv")
        run = quorabust(
            "run", source, "--kind", kind, *(LEXICAL if kind == "intents" else ()), expect=(0, 3)
        )
        show(f"{title}: run ({run.json['state']})", cost(run))
        if run.json.get("version"):
            scoring = ("predict", source, "--version", 1, "--out", home / "out.csv")
            for words in (scoring, ("check", source), ("report", 1, "--out", home / "r.html")):
                show(f"  {words[0]}", cost(quorabust(*words, expect=(0, 3))))
        return run.seconds


def rows(data: Path) -> None:
    seconds = [whole_life(f"{n:,} pairs", generate_pairs(n)) for n in (1000, 100_000, 1_000_000)]
    show("ten times the pairs take", f"{seconds[2] / seconds[1]:.1f} times as long")
    with environment(QUORABUST_DASK="local"), workspace() as home:
        source = saved(generate_pairs(100_000).drop("grade"), home / "pairs.csv")
        show("100,000 pairs on a local Dask cluster", f"{quorabust('run', source).seconds:.1f} s")


def shapes(data: Path) -> None:
    pairs, number = generate_pairs(100_000), pl.int_range(pl.len())
    whole_life("200 segments", generate_pairs(100_000, segments={f"s{k}": 1 for k in range(200)}))
    filler = pl.concat_str([pl.col("question1").shift(k) for k in range(1, 70)], ignore_nulls=True)
    whole_life(
        "5,000 pairs of 4,000 characters a text", pairs[:5000].with_columns(pl.col(PAIR) + filler)
    )
    huge = pl.when(number == 7).then(pl.lit("word " * 2_000_000)).otherwise("question1")
    whole_life("one 10 MB question", pairs.with_columns(question1=huge))
    hub = generate_pairs(100_000, seed=1).with_columns(question1=pl.lit("How do I do it?"))
    whole_life("a hub in 100,000 pairs of 200,000", pl.concat([pairs, hub]))
    whole_life("a hub in every pair", hub)


def kinds(data: Path) -> None:
    for count in (20_000, 200_000):
        whole_life(f"{count:,} intents", generate_intents(count), "intents")
    for count in (7000, 70_000):
        results = generate_rankings(count)
        whole_life(f"{len(results):,} ranked rows", results, "rankings")


def versions(data: Path) -> None:
    """Version 1's rows are copied, since 5,000 real runs would take hours."""
    with workspace() as home:
        source = saved(generate_pairs(5000).drop("grade"), home / "pairs.csv")
        quorabust("run", source)
        with closing(sqlite3.connect(home / "registry.db")) as db, db:
            own = {"id": "n", "number": "n", "digest": "printf('%064d', n)"}
            linked = {"evaluation_id": "n", "version_id": "n", "run_id": "n"}
            for table in (
                "runs",
                "run_outcomes",
                "versions",
                "evaluations",
                "metrics",
                "gate_verdicts",
            ):
                has_own_id = table in ("runs", "versions", "evaluations")
                changed = linked | (own if has_own_id else {"id": "NULL"})
                names = [column[1] for column in db.execute(f"PRAGMA table_info({table})")]
                values = ", ".join(changed.get(name, f'"{name}"') for name in names)
                db.execute(
                    "WITH copies(n) AS (SELECT 2 UNION SELECT n + 1 FROM copies LIMIT 4999) "
                    f"INSERT INTO {table} SELECT {values} FROM copies, {table}"
                )
        for words in (
            *(["status"], ["list"], ["history"], ["show", 1], ["approve", 1], ["promote", 1]),
            *(["report", "--out", home / "r.html"], ["report", 1, "--out", home / "r.html"]),
            ["run", source, *LEXICAL, "--seed", 1],
        ):
            title = " ".join(map(str, words[: 1 + (1 in words[:2])]))
            show(f"5,000 versions: {title}", cost(quorabust(*words, expect=(0, 3))))


if __name__ == "__main__":
    run_scenarios(rows, shapes, kinds, versions)
