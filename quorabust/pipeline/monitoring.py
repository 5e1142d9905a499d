"""What a traffic check means for the version in service."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from quorabust.data.sources import open_sources
from quorabust.labels.testing import Finding
from quorabust.mix.estimate import estimate
from quorabust.mix.traffic import Traffic, read_traffic
from quorabust.pipeline.admission import admit_from_check
from quorabust.pipeline.delivering import Admitted, Batch
from quorabust.pipeline.mixes import compare_rows, compare_served, record_check
from quorabust.pipeline.observing import Comparison
from quorabust.pipeline.requests import answered_request, offer
from quorabust.pipeline.run import Run
from quorabust.registry import schema as t
from quorabust.registry.basis import basis_of
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.wording import why_stale
from quorabust.results.outcome import Outcome
from quorabust.store.decision_log import DecisionLog
from quorabust.versions.predictor import Predictor

# A request's rows are often about one question, so up to this many count as one.
_ROWS_TOGETHER = 20


@dataclass(frozen=True)
class Monitored:
    """`outcome` is the check's end, unless the version is stale and `needs_refit` first."""

    outcome: Outcome
    needs_refit: bool

    def after_refit(self, refit: Outcome) -> Outcome:
        own = self.outcome
        found = {name: getattr(own, name) for name in own.model_fields_set - refit.model_fields_set}
        return refit.after(own.message).model_copy(
            update={
                **found,
                "version": refit.version or own.version,
                "outcome": "needs_labels" if refit.state == "needs_labels" else "refitted",
            }
        )


def monitor(run: Run, names: Sequence[str], policy: str | None) -> Monitored:
    """Traffic is read here and handed to no other task, so that it is stored only where needed."""
    if (served := _served_without_text(run, names)) is not None:
        untested = Admitted(Finding.skipped("a decision log has no labels"))
        return _conclude(run, *compare_served(run, served), untested, None)
    with open_sources(names, run.settings, run.frames, run.roots) as sources:
        traffic = read_traffic(sources, run.kind, run.settings.input)
        files = [source.name for source in sources]
    with run.workspace.consulting() as model:
        request = _sheet_of(run, model, traffic)
    if request:
        found, said = Comparison("unchanged"), "These rows were asked for; they are no new traffic."
        record_check(run, "labels", {"rows": len(traffic.sample)})
    else:
        found, said = compare_rows(run, traffic.sample)
    is_pool = not request and found.verdict != "insufficient"
    if is_pool:
        offer(run, traffic.sample)
    admitted = _admit(run, traffic, files, policy, request)
    if is_pool and admitted.finding.verdict == "fail":
        offer(run, traffic.sample, renew=True)
    return _conclude(run, found, said, admitted, traffic.sample if is_pool else None)


def _sheet_of(run: Run, model: ModelState, traffic: Traffic) -> t.LabelRequest | None:
    """The request that this file answers, if it is a sheet. That is drawn by score, so it would
    look like a shift. Traffic from an earlier mix that comes back is no sheet, labelled or not.
    """
    if traffic.labels is None:
        return None
    request = answered_request(model, run.workspace.store, traffic.sample)
    is_todays = request and model.mix_change and request.query_mix == model.mix_change.query_mix
    return request if is_todays or traffic.sample["label_policy"].count() else None


def _served_without_text(run: Run, names: Sequence[str]) -> pl.DataFrame | None:
    """What the live version has answered under today's mix, if too little of the text was kept."""
    with run.workspace.consulting() as model:
        version, change = model.version(), model.mix_change
        if list(names) != ["served:"] or change is None:
            return None
        log, since = DecisionLog(run.settings), change.check.at
        if log.kept_rows() >= run.settings.mix.min_rows:
            return None
        requests = log.recent_probs(version.digest, since, run.kind.mix_rows)
    rows = pl.DataFrame({"score": requests}, schema={"score": pl.List(pl.Float64)})
    rows = rows.with_row_index("request").explode("score")
    block = pl.int_range(pl.len()).over("request") // _ROWS_TOGETHER
    group = pl.struct("request", block.alias("block")).rank("dense").cast(pl.Int64)
    return rows.select("score", weight=1.0, group=group, segment=pl.lit(None, pl.String))


def _admit(
    run: Run, traffic: Traffic, files: list[str], policy: str | None, request: t.LabelRequest | None
) -> Admitted:
    if traffic.labels is None:
        return Admitted(Finding.skipped(traffic.unlabelled_because), traffic.left_out)
    audit = traffic.labels.report
    unusable = [f"Set aside: {each}" for each in audit.findings if each.effect == "set aside"]
    found = Admitted(Finding.skipped("none of the labels is usable"))
    if audit.usable_rows:
        batch = Batch(traffic.labels.usable, files, audit.snapshot, policy)
        found = admit_from_check(run, batch, request)
    return Admitted(found.finding, _text(traffic.left_out, *unusable, found.note), found.rows)


def _conclude(
    run: Run, found: Comparison, said: str, admitted: Admitted, traffic: pl.DataFrame | None
) -> Monitored:
    with run.workspace.consulting() as model:
        version, live = model.subject, model.live
        stale, step = model.stale(version), model.next_step(version)
        is_replacement = live is not None and version is not live
        lines = [said, admitted.finding.sentence, admitted.note, why_stale(model, live or version)]
        findings: dict[str, Any] = {
            "outcome": "insufficient" if found.verdict == "insufficient" else "unchanged",
            "shift": found.shift,
            "calibration": admitted.finding,
            "version": version.number,
            "stale": model.stale(live or version),
            **basis_of(model, live or version).as_json(),
        }
        has_news = found.verdict != "insufficient" or admitted.rows
        if has_news and {"query_mix", "evidence"} & set(stale) and model.can_be_refitted(version):
            if admitted.finding.verdict == "fail" and stale == ["evidence"]:
                lines.append(
                    "If these labels follow other guidelines, declare that with `label-policy set`."
                )
            return Monitored(Outcome(state="no_change", message=_text(*lines), **findings), True)
    # A stale version's probabilities would give a confident estimate that is false.
    if traffic is not None and not stale:
        predictor = Predictor.load(run.workspace.store, version.digest)
        scores = predictor.score(traffic)
        expected = estimate(scores.probs, predictor.says(scores).astype(bool))
        findings["estimate"] = expected
        lines.append(f"Version {version.number}: {expected}")
    if is_replacement:
        findings["outcome"] = "refitted" if findings["outcome"] == "unchanged" else "insufficient"
        lines.append(f"Version {version.number} is calibrated for today, and is waiting.")
    return Monitored(
        Outcome(state="no_change", message=_text(*lines), next=step, **findings), False
    )


def _text(*lines: str) -> str:
    return "\n".join(filter(None, lines))
