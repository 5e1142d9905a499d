"""Sources become an immutable snapshot."""

import hashlib
from collections.abc import Sequence

import quorabust
from quorabust.core.digests import Digest, fingerprint
from quorabust.core.errors import InputError
from quorabust.data.sources import Source, open_sources
from quorabust.data.tables import put_table
from quorabust.datasets.snapshot import take_snapshot
from quorabust.pipeline.run import Run
from quorabust.registry import schema as t
from quorabust.registry.records import add_once
from quorabust.tasks.stage import report, stage


@stage
def ingest(run: Run, names: Sequence[str], is_sheet: bool = False) -> Digest:
    workspace = run.workspace
    with open_sources(names, run.settings) as sources:
        key = _key(run, sources, is_sheet)
        with workspace.reading() as model:
            if earlier := model.db.get(t.Ingest, key):
                report(f"ingest: the same bytes as before, snapshot {earlier.snapshot_digest[:12]}")
                return key
        snapshot = take_snapshot(sources, run.kind, run.settings.input, is_sheet)
        if _key(run, sources, is_sheet) != key:
            raise InputError(f"{', '.join(names)} changed while it was read; run again.")
    rows, origins = (
        put_table(workspace.store, table) for table in (snapshot.rows, snapshot.origins)
    )
    with workspace.writing(rows, origins) as model:
        add_once(
            model.db, t.Snapshot(digest=snapshot.digest, artifact=rows, rows=len(snapshot.rows))
        )
        record = t.Ingest(
            key=key,
            snapshot_digest=snapshot.digest,
            sources=[source.name for source in sources],
            origins=origins,
            run_id=run.id,
        )
        add_once(model.db, record)
    report(f"ingest: {len(snapshot.rows):,} rows, snapshot {snapshot.digest[:12]}")
    return key


def _key(run: Run, sources: Sequence[Source], is_sheet: bool) -> Digest:
    contents = []
    for source in sources:
        with source.path.open("rb") as file:
            contents.append((source.name, hashlib.file_digest(file, "sha256").hexdigest()))
    options = (run.settings.input.model_dump(), is_sheet)
    return fingerprint(quorabust.__version__, run.kind.name, run.kind.features, options, contents)
