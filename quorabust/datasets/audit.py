"""Audit: find what is wrong with a snapshot, and part the usable rows from the rest."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import polars as pl

from quorabust.data.features import feature_names
from quorabust.data.graph import QuestionGraph
from quorabust.datasets.findings import AuditReport, Finding, Place
from quorabust.datasets.pins import OVERLAP, mark_overlaps
from quorabust.datasets.snapshot import Snapshot
from quorabust.kinds.kind import Kind

_PLACES_SHOWN = 20
_EFFECTS = {"repeat": "counted once", "reversed_repeat": "counted once", OVERLAP: "left out"}
_TEXT_FAULTS = ("blank_text", "long_text")
_SIDES = ("left", "right")


@dataclass(frozen=True)
class Audit:
    """`usable` is in snapshot order, with its keys."""

    report: AuditReport
    usable: pl.DataFrame
    set_aside: pl.DataFrame


def audit_snapshot(snapshot: Snapshot, kind: Kind) -> Audit:
    kind.label_type.require_few_enough(snapshot.rows["label"], snapshot.origins["source"])
    rows = kind.keyed(snapshot.rows).hstack(snapshot.origins).with_row_index("index")
    rows = _mark_repeats(mark_overlaps(_mark_faults(rows, kind)))
    mentions = _id_mentions(
        rows.filter(~pl.col("check").is_in(_TEXT_FAULTS).fill_null(False)), kind
    )
    usable = _with_aliases(rows.filter(pl.col("check").is_null()), mentions)
    dropped = rows.filter(pl.col("check").is_not_null()).sort("source", "line")
    findings = [
        _finding(str(check), _EFFECTS.get(str(check), "set aside"), found)
        for (check,), found in dropped.group_by("check", maintain_order=True)
    ]
    sizes = np.bincount(QuestionGraph.of(usable).row_components())
    harmless = int(dropped["check"].is_in(list(_EFFECTS)).sum())
    overlapping = int((dropped["check"] == OVERLAP).sum())
    report = AuditReport(
        snapshot=snapshot.digest,
        rows=len(rows),
        usable_rows=len(usable),
        unusable_rows=len(dropped) - harmless,
        repeated_rows=harmless - overlapping,
        overlapping_rows=overlapping,
        label_counts=kind.label_type.counts(usable),
        features=list(feature_names(usable)),
        positive_rate=kind.label_type.positive_rate(usable),
        components=int(np.count_nonzero(sizes)),
        largest_components=np.sort(sizes[sizes > 0])[::-1][:5].tolist(),
        findings=findings + _id_findings(mentions),
    )
    keys = ["left", "right", "left_alias", "right_alias", "row"]
    kept = [
        name for name in snapshot.rows.columns if name not in ("fault", "bad_label", "id_scope")
    ]
    return Audit(
        report,
        usable.select(*kept, *keys),
        dropped.select("source", "line", "check", "cause", *kind.shown, "label"),
    )


def _mark_faults(rows: pl.DataFrame, kind: Kind) -> pl.DataFrame:
    graded, written = pl.col("graded"), pl.col("bad_label")
    bad_label = pl.format(
        "{} is {}; expected {}",
        pl.when(graded).then(pl.lit("grade")).otherwise(pl.lit(kind.label)),
        pl.when(written == "").then(pl.lit("blank")).otherwise('"' + written + '"'),
        pl.when(graded).then(pl.lit("a number")).otherwise(pl.lit(kind.label_type.expected)),
    )
    faulty = rows.drop_nulls("fault")
    labelled_badly = pl.when(written.is_not_null())
    rows = rows.with_columns(
        check=labelled_badly.then(pl.lit("bad_label")),
        cause=pl.coalesce("fault", labelled_badly.then(bad_label)),
    )
    return rows.with_columns(rows["check"].scatter(faulty["index"], kind.fault_types(faulty)))


def _mark_repeats(rows: pl.DataFrame) -> pl.DataFrame:
    """Labels under different policies may differ without contradicting each other."""
    same = ("row", "label_policy", "graded")
    copies = rows.filter(pl.col("check").is_null() & pl.col("row").is_duplicated())
    place, label = pl.format("{}, {} {}", "source", "unit", "line"), pl.col("label")
    disagree = label.n_unique().over(same) > 1
    opposite = (
        pl.when(label == label.min().over(same))
        .then(place.sort_by(label).last().over(same))
        .otherwise(place.sort_by(label).first().over(same))
    )
    later = pl.col("index") != pl.col("index").first().over(same)
    turned = pl.col("left_written") != pl.col("left_written").first().over(same)
    marks = copies.select(
        "index",
        check=pl.when(disagree)
        .then(pl.lit("contradiction"))
        .when(later & turned)
        .then(pl.lit("reversed_repeat"))
        .when(later)
        .then(pl.lit("repeat")),
        cause=pl.when(disagree)
        .then("the same row has another label at " + opposite)
        .when(later)
        .then("the same row and label stand at " + place.first().over(same)),
    )
    return rows.update(marks, on="index").sort("index")


def _id_mentions(rows: pl.DataFrame, kind: Kind) -> pl.DataFrame:
    """A row for each use of an id, with the smallest question key that the id ever names."""
    mentions = pl.concat(
        rows.select(
            *("index", "source", "unit", "line", "id_scope"),
            id=pl.col(name) if name else pl.lit(None, pl.String),
            side=pl.lit(side),
            question=pl.col(side),
            written=pl.col(f"{side}_written"),
        )
        for name, side in zip_longest(kind.ids, _SIDES)
    ).drop_nulls("id")
    return mentions.with_columns(alias=pl.col("question").min().over("id_scope", "id"))


def _with_aliases(rows: pl.DataFrame, mentions: pl.DataFrame) -> pl.DataFrame:
    """Carry what ids say as links between texts, which mean the same in every source and run."""
    links = mentions.filter(pl.col("alias") != pl.col("question"))
    if not links.is_empty():
        # A text may have several ids, each with other texts, and its row may be a dropped repeat.
        graph = QuestionGraph.of(links.select(left="question", right="alias"))
        roots = pl.DataFrame({"question": links["question"], "part": graph.row_components()})
        links = roots.with_columns(alias=links["alias"]).with_columns(
            pl.col("alias").min().over("part")
        )
        named = mentions.filter(pl.col("alias") != pl.col("question"))["alias"]
        links = pl.concat([links, links.with_columns(question=named)]).unique("question")
    return rows.with_columns(
        pl.col(side).replace(links["question"], links["alias"]).alias(f"{side}_alias")
        for side in _SIDES
    )


def _id_findings(mentions: pl.DataFrame) -> list[Finding]:
    checks = {
        "id_with_two_texts": ("id", "written", "id {} names more than one text"),
        "text_with_two_ids": ("written", "id", "the text of id {} has another id too"),
    }
    findings = []
    for check, (key, other, sentence) in checks.items():
        hashed = pl.col(other).hash()
        found = mentions.filter((hashed.min() != hashed.max()).over("id_scope", key))
        found = found.sort("source", "line", "side").unique(
            "index", keep="first", maintain_order=True
        )
        if not found.is_empty():
            described = found.with_columns(cause=pl.format(sentence, "id"))
            findings.append(_finding(check, "kept in one role", described))
    return findings


def _finding(check: str, effect: str, rows: pl.DataFrame) -> Finding:
    first = rows.head(_PLACES_SHOWN).select("source", "unit", "line", "cause")
    places = [Place(**place) for place in first.iter_rows(named=True)]
    return Finding(check=check, rows=len(rows), effect=effect, places=places)
