"""The model's query mix is set from its first rows, and replaced when the traffic has moved."""

from collections.abc import Mapping

import polars as pl

from quorabust.core.digests import Digest
from quorabust.data.tables import content_hash, get_table, put_table
from quorabust.mix.sample import as_mix, draw
from quorabust.mix.shift import Observed
from quorabust.pipeline.observing import Comparison, Observer
from quorabust.pipeline.run import Run
from quorabust.registry import schema as t
from quorabust.registry.records import add, add_once


def assume_mix(run: Run, split_id: int) -> None:
    """Until traffic says otherwise, it is taken to be like the rows behind the first version."""
    with run.workspace.consulting() as model:
        change, split = model.mix_change, model.db.get_one(t.Split, split_id)
        if change and (model.latest(t.Version) or change.check.split_id == split_id):
            return
        rows = get_table(run.workspace.store, split.audit.usable)
    digest, sample = as_mix(draw([rows], run.kind), run.kind)
    record_check(run, "first", {"rows": len(sample)}, digest, sample, split_id)
    run.report(f"mix: query mix {digest[:12]} is set from a sample of {len(sample):,} rows")


def compare_rows(run: Run, traffic: pl.DataFrame) -> tuple[Comparison, str]:
    digest, sample = as_mix(traffic, run.kind)
    with run.workspace.consulting() as model:
        observer = Observer(run, model, model.subject)
        found = observer.compare(observer.of_rows(sample))
    return _settle(run, found, digest, sample)


def compare_served(run: Run, scores: pl.DataFrame) -> tuple[Comparison, str]:
    """`scores` are the live version's probabilities, with no text."""
    with run.workspace.consulting() as model:
        version = model.version()
        found = Observer(run, model, version, served=True).compare(Observed(None, scores))
        sample = scores.with_columns(version=pl.lit(version.digest))
    return _settle(run, found, content_hash(sample), sample)


def _settle(
    run: Run, found: Comparison, digest: Digest, sample: pl.DataFrame
) -> tuple[Comparison, str]:
    findings = found.shift.model_dump(mode="json") if found.shift else {"rows": len(sample)}
    if found.verdict == "moved":
        record_check(run, found.verdict, findings, digest, sample)
    else:
        record_check(run, found.verdict, findings, found.mix)
    if found.verdict == "insufficient":
        needed = run.settings.mix.min_rows
        return found, (
            f"There is too little evidence to compare the query mix with these {len(sample):,} "
            f"rows. It takes {needed:,}, and either their text or the mix's scores."
        )
    again = f"\nIt matches the earlier mix {(found.mix or '')[:12]}, which is current again."
    return found, f"{found.shift}{again if found.verdict == 'restored' else ''}"


def record_check(
    run: Run,
    verdict: str,
    findings: Mapping[str, object],
    mix: Digest | None = None,
    sample: pl.DataFrame | None = None,
    split_id: int | None = None,
) -> None:
    """`mix` is current from now on. A new one comes with its `sample`."""
    artifact = None if sample is None else put_table(run.workspace.store, sample)
    with run.workspace.writing(artifact) as model:
        check = t.MixCheck(
            model=model.name, run_id=run.id, split_id=split_id, verdict=verdict, report=findings
        )
        add(model.db, check)
        if sample is not None:
            add_once(model.db, t.QueryMix(digest=mix, sample=artifact, rows=len(sample)))
        is_change = not model.mix_change or model.mix_change.query_mix != mix
        if mix and verdict != "unchanged" and is_change:
            add(model.db, t.MixChange(model=model.name, query_mix=mix, check_id=check.id))
