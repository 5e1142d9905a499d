"""Which rows a model wants labelled, and from which pool they are drawn."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import sqlalchemy as sa

from quorabust.core.settings import MixSettings
from quorabust.data.tables import get_table, put_table
from quorabust.kinds.kind import Kind
from quorabust.labels.sampling import as_pool, as_sheet, label_count, next_rows
from quorabust.mix.sample import draw
from quorabust.pipeline.given import given_so_far, policies_of, standing
from quorabust.pipeline.observing import Observer, has_text, is_from_sources
from quorabust.pipeline.run import Run
from quorabust.registry import schema as t
from quorabust.registry.frozen import held_out_rows, kind_of, load_ledger
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.records import add
from quorabust.store import Store

_POOL_LASTS = timedelta(days=30)
_FEW_LEFT = 100
_REQUESTS_TRIED = 12
# A spreadsheet may respell a few texts on their way back.
_MOSTLY = 0.9


def open_request(model: ModelState, mix: str | None = None) -> t.LabelRequest | None:
    """The newest for a mix, by default today's, whose rows hold today's external scores."""
    mix = mix or (model.mix_change.query_mix if model.mix_change else None)
    query = sa.select(t.LabelRequest).filter_by(
        model=model.name, query_mix=mix, external_version=model.external_version
    )
    return model.db.scalar(query.order_by(t.LabelRequest.id.desc()).limit(1))


def answered_request(model: ModelState, store: Store, rows: pl.DataFrame) -> t.LabelRequest | None:
    """The request that nearly all of these rows were drawn for. Labelling may outlast a mix."""
    query = sa.select(t.LabelRequest).filter_by(
        model=model.name, external_version=model.external_version
    )
    recent = model.db.scalars(query.order_by(t.LabelRequest.id.desc()).limit(_REQUESTS_TRIED))
    mostly = _MOSTLY * len(rows)
    return next((each for each in recent.all() if in_pool(store, each, rows).sum() >= mostly), None)


def in_pool(store: Store, request: t.LabelRequest, rows: pl.DataFrame) -> pl.Series:
    return rows["row"].is_in(get_table(store, request.pool, ["row"])["row"].implode())


def sheet(model: ModelState, store: Store, settings: MixSettings) -> pl.DataFrame | None:
    """The rest of the first few hundred rows; once those are labelled, as many again."""
    if (request := open_request(model)) is None or model.head is None:
        # Format 1 kept no pool, but only the sheet that its last run wrote.
        last = model.last_outcome(t.RunOutcome.rows_to_label.is_not(None))
        is_format_1 = model.head and model.head.run.packages["quorabust"] == "0.1.0"
        return (
            get_table(store, last.rows_to_label)
            if last and last.rows_to_label and is_format_1
            else None
        )
    kind, given, wanted = kind_of(model.head), given_so_far(model, store), settings.rows_to_label
    have = 0 if given is None else label_count(standing(model, given, request.query_mix), kind)
    count = wanted - have if have < 0.9 * wanted else wanted
    rows = _unlabelled(model, get_table(store, request.pool), given, kind, count)
    is_graded = get_table(store, model.head.audit.usable, ["graded"])["graded"].any()
    label, policy = "grade" if is_graded else kind.label, policies_of(model).current.name
    return as_sheet(rows, kind, label, policy) if len(rows) else None


def _unlabelled(
    model: ModelState, pool: pl.DataFrame, given: pl.DataFrame | None, kind: Kind, count: int
) -> pl.DataFrame:
    done = pool.clear() if given is None else given.filter(policies_of(model).counts_today())
    return next_rows(pool, done["row"], kind, count)


def offer(run: Run, traffic: pl.DataFrame | None = None, renew: bool = False) -> None:
    """See to it that today's mix has a pool to draw from: this `traffic`, or the best there is.

    Traffic is kept only if the pool that stands is old, used up, or no traffic at all.
    """
    store, kind = run.workspace.store, run.kind
    with run.workspace.consulting() as model:
        assert model.mix_change
        mix, request = model.mix_change.mix, open_request(model)
        observer = Observer(run, model, model.subject) if model.latest(t.Version) else None
        rows, from_traffic = traffic, True
        if traffic is None:
            if request and observer:
                return
            from_traffic = not is_from_sources(model, mix.digest)
            rows = _without_traffic(run, model, observer, mix, from_traffic)
        elif not _is_worth_keeping(run, model, traffic, None if renew else request):
            return
        if rows is None or (rows := _untrained(rows, model, store)).is_empty():
            return
        predictor = observer.predictor if observer else None
        probs = predictor.score(rows).probs if predictor else np.zeros(len(rows))
        request = t.LabelRequest(
            model=model.name,
            run_id=run.id,
            query_mix=mix.digest,
            external_version=model.external_version,
            version_id=observer.version.id if observer and predictor else None,
            from_traffic=from_traffic,
            pool=put_table(store, as_pool(rows, probs, kind)),
        )
    with run.workspace.writing(request.pool) as model:
        add(model.db, request)


def _is_worth_keeping(
    run: Run, model: ModelState, traffic: pl.DataFrame, request: t.LabelRequest | None
) -> bool:
    kind, given = run.kind, given_so_far(model, run.workspace.store)

    def has_few_left(pool: pl.DataFrame) -> bool:
        return label_count(_unlabelled(model, pool, given, kind, _FEW_LEFT), kind) < _FEW_LEFT

    blank = traffic.filter(pl.col("label").is_null())
    if blank.is_empty() or has_few_left(as_pool(blank, np.zeros(len(blank)), kind)):
        return False
    if request is None or not request.from_traffic or datetime.now(UTC) - request.at > _POOL_LASTS:
        return True
    return has_few_left(get_table(run.workspace.store, request.pool))


def _without_traffic(
    run: Run, model: ModelState, observer: Observer | None, mix: t.QueryMix, from_traffic: bool
) -> pl.DataFrame | None:
    """The mix's own sample; or, if that stands for the sources, held-out rows to judge again."""
    store = run.workspace.store
    if not from_traffic:
        assert model.head
        rows = held_out_rows(store, model.head)
        # With no version yet, the answers come back through the sources, and leave this list.
        return draw([rows if observer else rows.filter(current=False)], run.kind)
    rows = get_table(store, mix.sample)
    is_usable = has_text(rows) and observer and observer.is_scored_as_today(mix)
    return draw([rows], run.kind) if is_usable else None


def _untrained(rows: pl.DataFrame, model: ModelState, store: Store) -> pl.DataFrame:
    """A row that the sources gave to training can judge nothing, so nobody is asked to label it."""
    ledger = load_ledger(store, model.head)
    sourced = rows["row"].is_in(ledger.rows.filter(pl.col("arrived") > 0)["row"].implode())
    return rows.filter(~(sourced & pl.Series(ledger.touch_training(rows))))
