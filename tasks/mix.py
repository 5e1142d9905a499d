"""The model's current query mix is compared with new rows, and replaced if they have moved."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl
import sqlalchemy as sa

from quorabust.data.sources import open_sources
from quorabust.data.tables import get_table, put_table
from quorabust.digests import Digest
from quorabust.mix.sample import as_mix, draw, traffic_rows
from quorabust.mix.shift import Shift, find_shift
from quorabust.registry import schema as t
from quorabust.registry.records import add, add_once
from quorabust.tasks.freeze import SplitRef
from quorabust.tasks.stage import Run, report, stage

MixVerdict = Literal["first", "insufficient", "unchanged", "moved", "restored"]
_EARLIER_MIXES_TRIED = 12


@dataclass(frozen=True)
class Checked:
    """`sample` is the traffic that was compared, with any labels that it had."""

    verdict: MixVerdict
    message: str
    shift: Shift | None
    sample: pl.DataFrame


@stage
def check_arrivals(run: Run, split: SplitRef) -> None:
    """Newly arrived rows stand in for traffic, until the model has been given real traffic."""
    store = run.workspace.store
    with run.workspace.reading() as model:
        frozen = model.db.get_one(t.Split, split.id)
        checks = sa.select(t.MixCheck).filter_by(model=model.name).order_by(t.MixCheck.id.desc())
        conclusive = checks.where(t.MixCheck.verdict != "insufficient")
        had_traffic = model.db.scalar(conclusive.filter_by(split_id=None).limit(1))
        if had_traffic or model.db.scalar(checks.where(t.MixCheck.split_id >= split.id).limit(1)):
            return
        rows, last = get_table(store, frozen.audit.usable), model.db.scalar(conclusive.limit(1))
        # A mix drawn from a handful of rows is no reference, so it is drawn again.
        first = not model.mix_change or model.mix_change.mix.rows < run.settings.mix.min_rows
        if not first and last and last.split:
            ledger = get_table(store, frozen.ledger_rows)
            arrived = ledger.filter(pl.col("arrived") > last.split.number)
            rows = rows.join(arrived, on="row", how="semi", maintain_order="left")
    _, message, _ = _settle(run, draw([rows], run.kind), split.id, first)
    report(f"mix: {message}")


def compare_traffic(run: Run, names: Sequence[str]) -> Checked:
    """Not a task of its own, so that traffic is stored only if it becomes the mix."""
    with run.workspace.reading() as model:
        model.version()
    with open_sources(names, run.settings) as sources:
        sample = draw(traffic_rows(sources, run.kind, run.settings.input), run.kind)
    verdict, message, shift = _settle(run, sample, None, first=False)
    return Checked(verdict, message, shift, run.kind.keyed(sample))


def _settle(
    run: Run, sample: pl.DataFrame, split_id: int | None, first: bool
) -> tuple[MixVerdict, str, Shift | None]:
    digest, rows = as_mix(sample, run.kind)
    while True:
        with run.workspace.reading() as model:
            changes = model.every(t.MixChange)
            # Newest first, so the current mix leads.
            mixes = list({change.query_mix: change.mix for change in reversed(changes)}.values())
        verdict, shift, restored = ("first", None, None) if first else _compare(run, rows, mixes)
        is_new = verdict in ("first", "moved")
        artifact = put_table(run.workspace.store, rows) if is_new else None
        with run.workspace.writing(artifact) as model:
            if model.moment[1] != (changes[-1].id if changes else None):
                continue  # another run replaced the mix that we compared with
            findings = shift.model_dump(mode="json") if shift else {"rows": len(rows)}
            check = t.MixCheck(
                model=model.name, run_id=run.id, split_id=split_id, verdict=verdict, report=findings
            )
            add(model.db, check)
            if is_new:
                add_once(model.db, t.QueryMix(digest=digest, sample=artifact, rows=len(rows)))
            current = digest if is_new else restored
            if current and (not changes or current != changes[-1].query_mix):
                add(model.db, t.MixChange(model=model.name, query_mix=current, check_id=check.id))
        return verdict, _describe(run, verdict, shift, len(rows), current), shift


def _compare(
    run: Run, rows: pl.DataFrame, mixes: list[t.QueryMix]
) -> tuple[MixVerdict, Shift | None, Digest | None]:
    def against(mix: t.QueryMix) -> Shift:
        sample = get_table(run.workspace.store, mix.sample)
        return find_shift(sample, rows, run.kind, run.settings.mix.min_shift)

    if len(rows) < run.settings.mix.min_rows:
        return "insufficient", None, None
    shift = against(mixes[0])
    if not shift.moved:
        return "unchanged", shift, None
    earlier = {mix.digest: against(mix) for mix in mixes[1 : 1 + _EARLIER_MIXES_TRIED]}
    matches = {digest: found.distance for digest, found in earlier.items() if not found.moved}
    if matches:
        return "restored", shift, min(matches, key=matches.__getitem__)
    return "moved", shift, None


def _describe(
    run: Run, verdict: MixVerdict, shift: Shift | None, rows: int, current: Digest | None
) -> str:
    if verdict == "first":
        return f"query mix {(current or '')[:12]} is set from a sample of {rows:,} rows"
    if verdict == "insufficient":
        needed = run.settings.mix.min_rows
        return f"{rows:,} new rows are too few to judge the query mix by; it takes {needed:,}."
    if verdict == "restored":
        return (
            f"{shift}\nIt matches the earlier mix {(current or '')[:12]}, which is current again."
        )
    return str(shift)
