"""What a traffic check means for the version in service."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from quorabust.data.judgements import Policies, mark, with_outcome
from quorabust.mix.monitoring import check_calibration, estimate
from quorabust.registry import schema as t
from quorabust.registry.frozen import load_ledger
from quorabust.serving.predictor import Predictor
from quorabust.tasks.mix import compare_traffic
from quorabust.tasks.stage import Outcome, Run, stage


@dataclass(frozen=True)
class Monitored:
    """`outcome` is the check's end, unless the version is stale and must be refitted first."""

    version: int
    message: str
    findings: dict[str, Any]
    outcome: Outcome | None

    def after_refit(self, refit: Outcome) -> Outcome:
        word = "needs_labels" if refit.state == "needs_labels" else "refitted"
        return refit.model_copy(
            update={
                "message": f"{self.message}\n{refit.message}",
                "version": refit.version or self.version,
                "details": {**refit.details, **self.findings, "outcome": word},
            }
        )


@stage
def monitor(run: Run, names: Sequence[str]) -> Monitored:
    store, settings = run.workspace.store, run.settings
    checked = compare_traffic(run, names)
    traffic = checked.sample
    with run.workspace.reading() as model:
        version = model.version()
        stale, step = model.stale(version), model.next_command(version)
        lines = [checked.message, model.why_stale(version)]
        policies, split = Policies(model.policies()), model.latest(t.Split)
    findings: dict[str, Any] = {
        "shift": checked.shift.model_dump(mode="json") if checked.shift else None,
        "outcome": "insufficient" if checked.verdict == "insufficient" else "unchanged",
    }
    holds = True
    if checked.verdict != "insufficient" and "scorer" not in stale:
        predictor = Predictor.load(store, version.digest)
        expected = estimate(predictor, traffic)
        findings["estimate"] = expected.model_dump()
        lines.append(f"Version {version.number}: {expected}")
        traffic = traffic.with_columns(pl.col("graded") & pl.col("label").is_not_null())
        traffic = with_outcome(mark(traffic, policies, None), policies)
        labelled = (traffic["label"].is_not_null() & traffic["current"]).to_numpy()
        labelled = labelled & ~load_ledger(store, split).touch_training(traffic)
        if (count := int(labelled.sum())) >= settings.mix.min_rows:
            verdict = check_calibration(predictor, traffic, labelled, settings.gates)
            findings["calibration"] = {**asdict(verdict), "rows": count}
            lines.append(f"On {count:,} labelled rows, {verdict.sentence}")
            holds = verdict.passed
        if "query_mix" in stale:
            return Monitored(version.number, _text(lines), findings, None)
    if not holds and not stale:
        findings["outcome"], step = "needs_labels", model.command("recalibrate --labels FILE")
        lines.append(
            "The mix is as it was, yet the probabilities no longer match these labels. If they "
            "were judged by other guidelines, declare that with `label-policy set` first."
        )
    outcome = Outcome(
        state="needs_labels" if findings["outcome"] == "needs_labels" else "no_change",
        message=_text(lines),
        version=version.number,
        next=step,
        details={**findings, "stale": stale},
    )
    return Monitored(version.number, outcome.message, findings, outcome)


def _text(lines: list[str]) -> str:
    return "\n".join(filter(None, lines))
