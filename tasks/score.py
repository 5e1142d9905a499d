"""A version scores whole files."""

from collections.abc import Sequence

from quorabust.data.sources import open_sources
from quorabust.serving.batch import BatchSummary, score_sources
from quorabust.serving.loading import from_registry
from quorabust.settings import Settings
from quorabust.tasks.stage import publish, report, stage


@stage
def score(
    settings: Settings,
    names: Sequence[str],
    out: str,
    version: int | None,
    threshold: float | None,
) -> BatchSummary:
    predictor = from_registry(settings, version)
    with open_sources(names, settings) as sources:
        summary = score_sources(predictor, sources, settings.input, out, threshold)
    report(str(summary))
    publish(f"Quorabust {settings.name}: scored", str(summary))
    return summary
