"""Read a caller's rows with no flow: to audit them, to score them, or to compare two versions."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from quorabust.api.inputs import Inputs, Sources, look_up_kind
from quorabust.core.errors import InputError
from quorabust.core.settings import Settings
from quorabust.data.frames import is_frame
from quorabust.data.reader import estimate_rows
from quorabust.data.tables import write_csv
from quorabust.datasets.audit import audit_snapshot
from quorabust.datasets.snapshot import take_snapshot
from quorabust.mix.sample import traffic_rows
from quorabust.registry.frozen import kind_to_train
from quorabust.results.actions import Audit
from quorabust.results.versions import Flip, Flips
from quorabust.versions.batch import score_sources
from quorabust.versions.loading import from_registry
from quorabust.versions.predictor import Predictor

_EXAMPLES = 5


def audit(inputs: Inputs, settings: Settings, any_model: bool, set_aside: Path | None) -> Audit:
    kind = kind_to_train(settings, None) if any_model else look_up_kind(settings, retraining=True)
    with inputs.open(settings) as sources:
        if set_aside and any(source.is_at(str(set_aside)) for source in sources):
            raise InputError(f"{set_aside} is also the input; name another file.")
        result = audit_snapshot(take_snapshot(sources, kind, settings.input), kind)
    if set_aside:
        write_csv(result.set_aside, set_aside)
    return Audit(**dict(result.report), error=result.report.why_stop(settings.audit))


def predict(
    predictor: Predictor,
    sources: Sources,
    settings: Settings,
    out: str | None,
    threshold: float | None,
    progress: Callable[[int, int | None], object] | None,
) -> Any:
    if out is None and is_frame(sources):
        return predictor.predict_frame(sources, settings.input, threshold)
    if out is None:
        raise InputError("Without `out`, a file to write, predict takes one DataFrame.")
    with Inputs.of(sources).open(settings) as opened:
        total = sum(estimate_rows(source) or 0 for source in opened) if progress else 0

        def on_rows(rows: int) -> None:
            if progress:
                progress(rows, total or None)

        return score_sources(predictor, opened, settings.input, out, threshold, on_rows)


def flips_on(traffic: Inputs, settings: Settings, first: int, second: int) -> Flips:
    a, b = from_registry(settings, first), from_registry(settings, second)
    if len({a.kind.external_version, b.kind.external_version} - {None}) > 1:
        raise InputError(
            "These versions read scores of different external versions; no file has both."
        )
    kind = replace(a.kind, features=tuple({*(a.kind.features or ()), *(b.kind.features or ())}))
    with traffic.open(settings) as sources:
        return count_flips(a, b, traffic_rows(sources, kind, settings.input))


def count_flips(first: Predictor, second: Predictor, parts: Iterable[pl.DataFrame]) -> Flips:
    rows = flips = to_positive = to_negative = 0
    examples: list[Flip] = []
    for part in parts:
        earlier, later = first.score(part), second.score(part)
        before, after = earlier.probs, later.probs
        was, now = first.says(earlier), second.says(later)
        flipped = np.flatnonzero(was != now)
        rows, flips = rows + len(part), flips + len(flipped)
        to_positive += int((~was[flipped].astype(bool)).sum())
        to_negative += int((~now[flipped].astype(bool)).sum())
        texts = part.select(first.kind.shown)
        for k in flipped[np.argsort(-np.abs(after - before)[flipped])][:_EXAMPLES].tolist():
            shown = list(filter(None, texts.row(k)))
            examples.append(Flip(texts=shown, before=before[k], after=after[k]))
    examples.sort(key=lambda flip: -abs(flip.after - flip.before))
    return Flips(
        rows=rows,
        to_positive=to_positive,
        to_negative=to_negative,
        to_other_label=flips - to_positive - to_negative,
        share=flips / max(rows, 1),
        examples=examples[:_EXAMPLES],
    )
