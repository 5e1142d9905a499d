"""Is "calibration current" true on the traffic being served?

    python benchmarks/traffic.py DATA_FOLDER [SCENARIO...]

A `lexical` version is trained on 20,000 shuffled rows of quora.csv. Traffic is drawn from 30,000
others, and the truth is measured on the remaining 50,000, which the product never sees.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

from quorabust import load
from quorabust.core.arrays import Sample
from quorabust.metrics.summary import summarise

from harness import SEEDS, copy_of, environment, run_scenarios, saved, show, show_all, typed
from truth import PAIR, Truth, answer, check, live_model, read_pairs, release, with_share

SHARES = (0.03, 0.1, 0.2, 0.7)
DRAWS = 20  # for each seed


def starts(
    data: Path, rows: int = 20_000
) -> Iterator[tuple[int, Path, pl.DataFrame, pl.DataFrame]]:
    """For each seed: a workspace with a live version, rows to draw traffic from, and the rest."""
    quora = read_pairs(data / "quora.csv")
    for seed in SEEDS:
        shuffled = quora.sample(fraction=1, shuffle=True, seed=seed)
        cut = rows + (len(quora) - rows) * 3 // 8
        with live_model(shuffled[:rows], seed) as home:
            yield seed, home, shuffled[rows:cut], shuffled[cut:]


def stricter(rows: pl.DataFrame) -> pl.DataFrame:
    a, b = (pl.col(name).str.to_lowercase().str.extract_all(r"\w+") for name in PAIR)
    jaccard = a.list.set_intersection(b).list.len() / a.list.set_union(b).list.len()
    return rows.with_columns(pl.col("is_duplicate") * (jaccard.fill_nan(0) >= 0.4))


def neighbours(rows: pl.DataFrame, queries: int) -> pl.DataFrame:
    """Some questions, each with its ten nearest. Only a pair that Quora links is a duplicate."""
    texts = pl.concat(rows[name] for name in PAIR).unique(maintain_order=True)
    vectors = TfidfVectorizer(dtype=np.float32).fit_transform(texts)
    asked = np.random.default_rng(0).permutation(len(texts))[:queries]
    found = []
    for part in np.array_split(asked, max(queries // 500, 1)):
        likeness = (vectors[part] @ vectors.T).toarray()
        likeness[np.arange(len(part)), part] = -1
        found.append(np.argpartition(-likeness, 10, axis=1)[:, :10].ravel())
    pairs = pl.DataFrame([texts[asked.repeat(10)], texts[np.concatenate(found)].alias(PAIR[1])])
    links = pl.concat(
        [rows, rows.rename(dict(zip(PAIR, PAIR[::-1], strict=True))).select(rows.columns)]
    )
    return pairs.join(links.unique(PAIR), on=PAIR, how="left", maintain_order="left").fill_null(0)


def alarms(data: Path) -> None:
    outcomes: dict[object, Counter[str]] = defaultdict(Counter)
    for _, home, pool, _ in starts(data):
        for share in (None, *SHARES):
            rows = with_share(pool, share) if share else pool
            for draw in range(DRAWS):
                with copy_of(home) as copy:
                    outcomes[share][check(copy, rows.sample(2000, seed=draw))["outcome"]] += 1
    for share, counts in outcomes.items():
        show(f"2,000 rows, {f'{share:.0%} duplicates' if share else 'no shift'}", str(dict(counts)))


def _shifts(data: Path, pool: pl.DataFrame, rest: pl.DataFrame, seed: int) -> dict[str, tuple]:
    """Each scenario's rows to draw from, and its rows for the truth."""
    medical = read_pairs(data / "medical.csv").sample(fraction=1, shuffle=True, seed=seed)
    near = neighbours(pl.concat([pool, rest]), 6000)
    return {
        **{f"{s:.0%} duplicates": (with_share(pool, s), with_share(rest, s)) for s in SHARES},
        "ten nearest": (near[:10_000], near[10_000:]),
        "stricter judges": (stricter(pool), stricter(rest)),
        "medical": (medical, medical),
    }


def _refit(home: Path, name: str, pool: pl.DataFrame, rest: pl.DataFrame, draw: int) -> tuple:
    """What the check said, the refit on 400 labels, and the rows whose labels it never saw."""
    if name == "stricter judges":
        refit = check(home, pool.sample(400, seed=draw), without=None)
        return f"stale: {typed('status')['stale']}", refit, rest
    traffic = pool.sample(2000, seed=draw)
    checked, refit = check(home, traffic), answer(home, traffic)
    labelled = pl.read_csv(home / "sheet.csv")
    assert len(labelled) == 400
    return checked["outcome"], refit, rest.join(labelled, on=PAIR, how="anti")


def refits(data: Path) -> None:
    figures: dict[str, list] = defaultdict(list)
    for seed, home, *rows in starts(data):
        for name, (pool, rest) in _shifts(data, *rows, seed).items():
            with copy_of(home) as copy:
                said, refit, rest = _refit(copy, name, pool, rest, seed)
                figures[f"{name}: check; refit"].append(f"{said}; {refit['state']}")
                figures[f"{name}: true ECE, stale"].append(Truth.of(rest, 1).ece)
                release(refit["version"])
                figures[f"{name}: after 400 labels"].append(Truth.of(rest).ece)
                for what, flags in {
                    "after the next run": (),
                    "a new scorer's": ("--candidate", "lexical", "--seed", 9),
                }.items():
                    later = typed("run", copy / "source.csv", *flags)["version"]
                    figures[f"{name}: {what}"].append(Truth.of(rest, later).ece)
    show_all(figures)


def intervals(data: Path) -> None:
    """Of a version on 300 random rows of the traffic, and of a refit on its own 400 labels."""
    covered: dict[str, list[bool]] = defaultdict(list)

    def note(what: str, measured: dict, truth: Truth) -> None:
        for name in ("ece", "precision"):
            if measured[name] is not None:
                ends = measured[f"{name}_low"], measured[f"{name}_high"]
                covered[f"{name}, {what}"].append(ends[0] <= getattr(truth, name) <= ends[1])

    for seed, home, *rows in starts(data):
        for name, (pool, rest) in _shifts(data, *rows, seed).items():
            for draw in range(3):
                with copy_of(home) as copy:
                    _, refit, unseen = _refit(copy, name, pool, rest, 100 + draw)
                    note("as a refit reports it", refit["holdout"], Truth.of(unseen, 2))
                    served = {v: (Truth.of(unseen, v), load(version=v)) for v in (1, 2) if not draw}
                for truth, predictor in served.values():
                    for at in np.random.default_rng(seed).integers(len(unseen), size=(DRAWS, 300)):
                        sample = Sample.of(truth.probs[at], truth.labels[at])
                        note(
                            f"300 rows, {name}",
                            summarise(sample, predictor.decision.threshold),
                            truth,
                        )
    for what, hits in sorted(covered.items()):
        show(f"interval covers {what}", f"{sum(hits)} of {len(hits)}")


def plenty(data: Path) -> None:
    figures: dict[str, list] = defaultdict(list)
    for seed, home, *rows in starts(data):
        shifts = _shifts(data, *rows, seed)
        for name in ("3% duplicates", "ten nearest"):
            pool, rest = shifts[name]
            with copy_of(home) as copy:
                for step, words in {
                    "refit": ("recalibrate", "--labels", saved(pool[:6000], copy / "labels.csv")),
                    "next run": ("run", copy / "source.csv"),
                }.items():
                    version = typed(*words)["version"]
                    release(version)
                    truth = Truth.of(rest)
                    figures[f"{name}, 6,000 labels, {step}: true ECE"].append(truth.ece)
                    auc = float(roc_auc_score(truth.labels, truth.probs))
                    figures[f"{name}, 6,000 labels, {step}: true ROC-AUC"].append(auc)
    show_all(figures)


def fifth(data: Path) -> None:
    quora, medical = (read_pairs(data / name) for name in ("quora.csv", "medical.csv"))
    for size in (1200, 98_000):
        outcomes: Counter[str] = Counter()
        for seed in SEEDS:
            rows = quora.sample(fraction=1, shuffle=True, seed=seed)
            with live_model(rows[:size], seed) as home:
                for draw in range(4):
                    parts = rows[size:].sample(1600, seed=draw), medical.sample(400, seed=draw)
                    with copy_of(home) as copy:
                        outcomes[check(copy, pl.concat(parts))["outcome"]] += 1
        show(f"a fifth medical, {size:,} training rows", str(dict(outcomes)))


def nights(data: Path) -> None:
    """500 rows arrive each night, and whatever passes the gates is promoted."""
    figures: dict[str, list] = defaultdict(list)
    for _, home, pool, rest in starts(data):
        source = pl.read_csv(home / "source.csv")
        with copy_of(home) as copy:
            inverted = pool[:500].with_columns(is_duplicate=1 - pl.col("is_duplicate"))
            night = typed("run", saved(pl.concat([source, inverted]), copy / "source.csv"))
            figures["500 inverted rows"].append(f"{night['state']}, {len(night['held'])} held")
        with environment(QUORABUST_APPROVALS__REQUIRED=0):
            for count in range(1, DRAWS + 1):
                rows = pl.concat([source, pool[: 500 * count]])
                night = typed("run", saved(rows, home / "source.csv"))
                figures["honest nights"].append("held" if night["held"] else night["state"])
                for delivery in night["held"]:
                    typed("delivery", "use", delivery["id"], "train")
        figures["  true ECE after them"].append(Truth.of(rest).ece)
        thresholds = {
            typed("show", v["version"])["holdout"]["threshold"] for v in typed("list")["versions"]
        }
        figures["  distinct thresholds"].append(len(thresholds))
    show_all(figures)


def shrinking(data: Path) -> None:
    """Each night loses 2% of the rows. `--candidate` keeps the live scorer from competing."""
    figures: dict[str, list] = defaultdict(list)
    for _, home, _, rest in starts(data):
        source = pl.read_csv(home / "source.csv")
        for flags in ((), ("--candidate", "lexical")):
            with copy_of(home) as copy, environment(QUORABUST_APPROVALS__REQUIRED=0):
                losses, title = {1: Truth.of(rest).log_loss}, " ".join(("run", *flags))
                worst = 0.0
                for night in range(1, 21):
                    rows = saved(source[: len(source) - 400 * night], copy / "source.csv")
                    ended = typed("run", rows, *flags)
                    figures[f"{title}: states"].append(ended["state"])
                    if ended["state"] == "live":
                        losses[ended["version"]] = Truth.of(rest).log_loss
                        worst = max(worst, losses[ended["version"]] - min(losses.values()))
                figures[f"{title}: true log loss above the best so far, at most"].append(worst)
    show_all(figures)


def repeats(data: Path) -> None:
    figures: dict[str, list] = defaultdict(list)
    for size in (20_000, 75_000):
        for _, home, pool, rest in starts(data, size):
            typed("export", 1, "--roles", home / "roles")
            roles = {
                path.stem: set(pl.read_csv(path).select(PAIR).to_numpy().ravel())
                for path in (home / "roles").glob("*.csv")
            }
            crossing = sum(map(len, roles.values())) - len(set().union(*roles.values()))
            others = pl.concat([pool, rest])
            truth = Truth.of(others)
            seen = others.select(pl.any_horizontal(pl.col(PAIR).is_in(list(roles["train"]))))
            seen = seen.to_series().to_numpy()
            figures[f"{size:,} rows: share that repeats"].append(float(seen.mean()))
            for name, part in {"repeats": seen, "others": ~seen, "all": seen | True}.items():
                figures[f"{size:,} rows: true ECE, {name}"].append(truth[part].ece)
            figures[f"{size:,} rows: questions in two roles"].append(crossing)
            for draw in range(4):
                with copy_of(home) as copy:
                    found = check(copy, pool.sample(2000, seed=draw), without=None)
                said = f"{found['outcome']}, {found['calibration']['verdict']}"
                figures[f"{size:,} rows: checks of 2,000 labelled rows"].append(said)
    show_all(figures)


def promises(data: Path) -> None:
    """Precision 0.8 is promised while the data grows, so that rows are set aside and reweighted."""
    figures: dict[str, list] = defaultdict(list)
    for _, home, pool, rest in starts(data):
        source = pl.read_csv(home / "source.csv")
        with environment(QUORABUST_DECISION__PRECISION_AT_LEAST=0.8):
            for more in (5000, 10_000, 20_000, 30_000):
                grown = saved(pl.concat([source, pool[:more]]), home / "source.csv")
                version = typed("run", grown, "--candidate", "lexical")["version"]
                promise = typed("show", version)["decision_policy"]["promise"]
                precision = Truth.of(rest, version).precision
                figures["promise"].append(
                    "none" if not promise else "kept" if precision >= 0.8 else "broken"
                )
                figures["true precision"] += [precision] if promise else []
    show_all(figures)


def looks(data: Path) -> None:
    """A check with 50 labels every night, for a month."""
    figures: dict[str, list] = defaultdict(list)
    for _, home, pool, _ in starts(data):
        for name, rows in (("as ever", pool), ("stricter", stricter(pool))):
            with copy_of(home) as copy:
                verdicts = (
                    check(copy, part, without=None)["calibration"]["verdict"]
                    for part in rows[:1500].iter_slices(50)
                )
                night = next((k for k, said in enumerate(verdicts, 1) if said == "fail"), None)
                figures[f"judges {name}: night of the first evidence"].append(night or "never")
    show_all(figures)


if __name__ == "__main__":
    run_scenarios(
        alarms, refits, intervals, plenty, fifth, nights, shrinking, repeats, promises, looks
    )
