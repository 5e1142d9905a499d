"""All that is recorded of one version."""

from typing import Any, Literal

from pydantic import ConfigDict

from quorabust.core.results import Block, Fields, Result, Table, Time, cell
from quorabust.core.steps import Step
from quorabust.datasets.findings import AuditReport
from quorabust.registry.life_cycle import VersionState
from quorabust.results.metrics import Metrics
from quorabust.results.versions import Evaluated


class Signed(Fields):
    at: Time
    by: str
    os_user: str
    db_login: str | None


class Approval(Signed):
    action: Literal["approve", "reject"]
    evaluation_id: int
    waived: list[str]
    reason: str | None


class RunRecord(Signed):
    flow: str
    prefect_run_id: str | None
    settings: dict[str, Any]
    packages: dict[str, str]


class Policy(Fields):
    name: str
    positive_at: float | None
    guidelines: str
    digest: str

    def __str__(self) -> str:
        cut = "" if self.positive_at is None else f" (grade >= {self.positive_at:g})"
        return f'"{self.name}"{cut}'


class Role(Fields):
    hash: str
    rows: int
    fraction: float
    positives: int | None = None
    negatives: int | None = None
    components: int


class Data(Fields):
    sources: list[str]
    snapshot: str
    label_policy: str
    roles: dict[str, Role]
    leftovers: dict[str, int]
    has_refit_labels: bool


class ScorerRecord(Fields):
    hash: str
    seed: int
    external_version: str | None
    pretrained: list[dict[str, str | None]]
    trained_on: Data


class CalibrationRecord(Fields):
    hash: str
    method: str
    role_hash: str
    rows: int
    effective_rows: float
    segments: int
    cross_fitted: bool
    reweighted: bool
    labelled_mixes: dict[str, float] | None
    scorer: str
    query_mix: str
    label_policy: Policy
    evidence: str | None


class DecisionRecord(Fields):
    model_config = ConfigDict(extra="allow")

    objective: str
    threshold: float
    review_from: float | None
    promise: str | None
    role: str
    role_hash: str
    options: list[dict[str, float | None]]


class Contender(Fields):
    candidate: str
    scorer: str
    tuning_log_loss: float
    tuning_roc_auc: float | None
    rows_per_second: float


class EvaluationRecord(Fields):
    model_config = ConfigDict(extra="allow")

    at: Time
    required_approvals: int
    holdout_hash: str
    holdout_uses: int
    lapsed: bool
    segments: dict[str, dict[str, Metrics]]
    reliability: list[dict[str, Any]] = []


class Lineage(Evaluated, Result):
    model: str
    kind: str
    state: VersionState
    refit_of: int | None
    scorer: ScorerRecord
    calibration: CalibrationRecord
    decision_policy: DecisionRecord
    data: Data
    label_sampling: str | None
    audit: AuditReport
    contenders: list[Contender]
    evaluation: EvaluationRecord
    approvals: list[Approval]
    run: RunRecord

    @property
    def suggestion(self) -> Step | None:
        return None if self.state in ("refused", "rejected") else self.next

    def blocks(self) -> list[Block]:
        roles = [{"role": name, **role.as_json()} for name, role in self.data.roles.items()]
        bins = [
            {
                "probability": f"{each['lower']:.1f} to {each['upper']:.1f}",
                "rows": round(each["weight"]),
                "mean": each["mean_probability"],
                "positive rate": each["positive_rate"],
            }
            for each in self.evaluation.reliability
        ]
        tables = (
            Table(list(rows[0]), ([*row.values()] for row in rows))
            for rows in (roles, self.decision_policy.options, bins)
            if rows
        )
        return [Table([], self.facts()), *tables, *self.evaluation_blocks()]

    def facts(self) -> list[list[object]]:
        scorer, fit, decision, run = self.scorer, self.calibration, self.decision_policy, self.run
        stale = f", stale: {', '.join(self.stale)}" if self.stale else ""
        refit = f", a refit of version {self.refit_of}" if self.refit_of else ""
        old = scorer.trained_on.leftovers["trains_under_old_policy"]
        caveats = [f"{k.replace('_', ' ')} {n:,}" for k, n in self.data.leftovers.items() if n]
        made_of: list[list[object]] = [
            ["pretrained", f"{m['name']} ({m['revision'] or 'a folder'}). {m['exposure']}"]
            for m in scorer.pretrained
        ]
        if scorer.external_version:
            made_of.append(["external version", scorer.external_version])
        judged: list[list[object]] = [
            [a.action, f"by {a.by}, {cell(a.at)} UTC. {a.reason or ''}"] for a in self.approvals
        ]
        return [
            ["version", f"{self.version} of {self.model} ({self.state}{stale})"],
            ["hash", self.hash],
            ["trigger", ", ".join(self.triggers) + refit],
            ["sources", self.data.sources],
            ["snapshot", self.data.snapshot],
            ["set aside", [f"unusable {self.audit.unusable_rows:,}", *caveats]],
            [
                "scorer",
                f"{scorer.hash[:12]} ({self.candidate}, seed {scorer.seed})"
                + (f", trained partly on {old:,} labels of an older policy" if old else ""),
            ],
            *made_of,
            [
                "calibration",
                f"{fit.method}, on {fit.rows:,} rows ({fit.effective_rows:,.0f} effective)"
                + (", cross-fitted" if fit.cross_fitted else "")
                + (f", corrected in {fit.segments} segments" if fit.segments else ""),
            ],
            ["basis", self.basis_text],
            ["query mix", fit.query_mix],
            ["label policy", fit.label_policy.name],
            ["decision", f"prob >= {decision.threshold:.4f}, for {decision.objective}"],
            ["holdout", f"scorers judged: {self.evaluation.holdout_uses}"],
            ["run", f"{run.flow} by {run.by}, Prefect run {run.prefect_run_id}"],
            *judged,
        ]
