"""The registry's tables. Rows but leases are only inserted; what is current is the latest row."""

from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    Double,
    ForeignKey,
    MetaData,
    String,
    false,
)
from sqlalchemy import UniqueConstraint as Unique
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from quorabust.core.binding import Binding
from quorabust.core.label_policy import LabelPolicy
from quorabust.kinds import DISPLAYS
from quorabust.store.database import StorableText, Utc


def _to(column: str, index: bool = False, primary_key: bool = False) -> Any:
    return mapped_column(ForeignKey(column), index=index, primary_key=primary_key)


Id = Annotated[int, mapped_column(primary_key=True)]
Key = Annotated[str, mapped_column(String(64), primary_key=True)]
Hash = Annotated[str, mapped_column(String(64))]
Model = Annotated[str, mapped_column(index=True)]
Now = Annotated[datetime, mapped_column(Utc, default=lambda: datetime.now(UTC))]
Json = Annotated[dict[str, Any], mapped_column(JSON)]
Names = Annotated[list[str], mapped_column(JSON)]
ARTIFACT = "artifacts.digest"


class Record(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {str: StorableText, float: Double}


class Signed:
    """`by` is the name that was given; the other two are what the systems saw."""

    by: Mapped[str] = mapped_column("actor")
    os_user: Mapped[str]
    db_login: Mapped[str | None]
    at: Mapped[Now]


class Artifact(Record):
    __tablename__ = "artifacts"
    digest: Mapped[Key]
    size: Mapped[int] = mapped_column(BigInteger)


class Run(Signed, Record):
    __tablename__ = "runs"
    id: Mapped[Id]
    model: Mapped[Model]
    flow: Mapped[str]
    prefect_run_id: Mapped[str | None]
    settings: Mapped[Json]
    packages: Mapped[Json]
    outcome: Mapped["RunOutcome | None"] = relationship(viewonly=True)


class RunOutcome(Record):
    """A killed run has none until that is noticed. `inputs` covers all that a retraining used."""

    __tablename__ = "run_outcomes"
    run_id: Mapped[int] = _to("runs.id", primary_key=True)
    state: Mapped[str]
    message: Mapped[str]
    version_id: Mapped[int | None] = _to("versions.id")
    inputs: Mapped[Hash | None]
    rows_to_label: Mapped[str | None] = _to(ARTIFACT)
    at: Mapped[Now]
    version: Mapped["Version | None"] = relationship(viewonly=True)


class Snapshot(Record):
    __tablename__ = "snapshots"
    digest: Mapped[Key]
    artifact: Mapped[str] = _to(ARTIFACT)
    rows: Mapped[int]


class Ingest(Record):
    """One reading of some files. `key` fingerprints their names, bytes and reading options."""

    __tablename__ = "ingests"
    key: Mapped[Key]
    snapshot_digest: Mapped[str] = _to("snapshots.digest")
    sources: Mapped[Names]
    origins: Mapped[str] = _to(ARTIFACT)
    run_id: Mapped[int] = _to("runs.id")
    snapshot: Mapped[Snapshot] = relationship(viewonly=True)


class Audit(Record):
    __tablename__ = "audits"
    ingest_key: Mapped[str] = _to("ingests.key", primary_key=True)
    report: Mapped[Json]
    usable: Mapped[str] = _to(ARTIFACT)
    set_aside: Mapped[str] = _to(ARTIFACT)
    ingest: Mapped[Ingest] = relationship(viewonly=True)


class Policy(Record):
    __tablename__ = "label_policies"
    digest: Mapped[Key]
    name: Mapped[str]
    guidelines: Mapped[str]
    positive_at: Mapped[float | None]
    standard: Mapped[str]

    @property
    def value(self) -> LabelPolicy:
        return LabelPolicy(self.name, self.guidelines, self.positive_at, self.standard)


class PolicyChange(Signed, Record):
    __tablename__ = "policy_changes"
    id: Mapped[Id]
    model: Mapped[Model]
    label_policy: Mapped[str] = _to("label_policies.digest")
    policy: Mapped[Policy] = relationship(viewonly=True, lazy="joined")


class QueryMix(Record):
    __tablename__ = "query_mixes"
    digest: Mapped[Key]
    sample: Mapped[str] = _to(ARTIFACT)
    rows: Mapped[int]


class MixCheck(Record):
    """`split_id` is the newest freeze whose arrivals were checked; None for real traffic."""

    __tablename__ = "mix_checks"
    id: Mapped[Id]
    model: Mapped[Model]
    run_id: Mapped[int] = _to("runs.id")
    split_id: Mapped[int | None] = _to("splits.id")
    verdict: Mapped[str]
    report: Mapped[Json]
    at: Mapped[Now]
    split: Mapped["Split | None"] = relationship(viewonly=True)


class MixChange(Record):
    __tablename__ = "mix_changes"
    id: Mapped[Id]
    model: Mapped[Model]
    query_mix: Mapped[str] = _to("query_mixes.digest")
    check_id: Mapped[int] = _to("mix_checks.id")
    mix: Mapped[QueryMix] = relationship(viewonly=True)
    check: Mapped[MixCheck] = relationship(viewonly=True)


class LabelRequest(Record):
    """A `pool` of rows to label, in strata by the probabilities of a version, if there was one."""

    __tablename__ = "label_requests"
    id: Mapped[Id]
    model: Mapped[Model]
    run_id: Mapped[int] = _to("runs.id")
    query_mix: Mapped[str] = _to("query_mixes.digest")
    external_version: Mapped[str | None]
    version_id: Mapped[int | None] = _to("versions.id")
    from_traffic: Mapped[bool]
    pool: Mapped[str] = _to(ARTIFACT)
    at: Mapped[Now]


class Delivery(Record):
    """Labels that came by a check or a refit, or that a run took out of its sources.

    They speak for `query_mix`. `held_for` says how they contradicted the live version, if a run
    found that they did; they then wait for a person.
    """

    __tablename__ = "deliveries"
    id: Mapped[Id]
    model: Mapped[Model]
    run_id: Mapped[int] = _to("runs.id")
    sources: Mapped[Names]
    snapshot: Mapped[Hash]
    artifact: Mapped[str] = _to(ARTIFACT)
    rows: Mapped[int]
    query_mix: Mapped[str] = _to("query_mixes.digest")
    label_policy: Mapped[str] = _to("label_policies.digest")
    held_for: Mapped[str | None]
    at: Mapped[Now]
    run: Mapped[Run] = relationship(viewonly=True, lazy="joined")
    policy: Mapped[Policy] = relationship(viewonly=True)
    uses: Mapped[list["DeliveryUse"]] = relationship(
        viewonly=True, order_by="DeliveryUse.id", lazy="selectin"
    )

    @property
    def use(self) -> str:
        """current, train or none; or held, until someone has decided."""
        return self.uses[-1].use if self.uses else "held" if self.held_for else "current"


class DeliveryUse(Signed, Record):
    __tablename__ = "delivery_uses"
    id: Mapped[Id]
    delivery_id: Mapped[int] = _to("deliveries.id", index=True)
    use: Mapped[str]
    reason: Mapped[str | None]


class LabelTest(Record):
    """A version's probabilities against all of the traffic's labels that it has never seen."""

    __tablename__ = "label_tests"
    id: Mapped[Id]
    version_id: Mapped[int] = _to("versions.id", index=True)
    delivery_id: Mapped[int] = _to("deliveries.id")
    verdict: Mapped[str]
    rows: Mapped[int]
    report: Mapped[Json]
    delivery: Mapped[Delivery] = relationship(viewonly=True)


class Evidence(Record):
    """Labels contradicted a calibration: those from `first_delivery_id` up to `delivery_id`.

    `mix_moved` says that they speak for another mix than it was fitted for, which may be why.
    """

    __tablename__ = "evidence"
    id: Mapped[Id]
    model: Mapped[Model]
    digest: Mapped[Hash]
    delivery_id: Mapped[int] = _to("deliveries.id")
    first_delivery_id: Mapped[int] = _to("deliveries.id")
    mix_moved: Mapped[bool]
    sentence: Mapped[str]
    at: Mapped[Now]
    delivery: Mapped[Delivery] = relationship(viewonly=True, foreign_keys="Evidence.delivery_id")


class Split(Record):
    """One freeze. `all_given` has the labels of every delivery up to `last_delivery_id`.

    `given_hash` fingerprints what was decided of them. Only format 1 has a `given_audit_key`.
    """

    __tablename__ = "splits"
    __table_args__ = (Unique("model", "number"),)
    id: Mapped[Id]
    model: Mapped[str]
    number: Mapped[int]
    kind: Mapped[str]
    features: Mapped[Names]
    external_version: Mapped[str | None]
    audit_key: Mapped[str] = _to("audits.ingest_key")
    label_policy: Mapped[str] = _to("label_policies.digest")
    given_audit_key: Mapped[str | None] = _to("audits.ingest_key")
    given_hash: Mapped[Hash | None]
    all_given: Mapped[str | None] = _to(ARTIFACT)
    ledger_questions: Mapped[str] = _to(ARTIFACT)
    ledger_rows: Mapped[str] = _to(ARTIFACT)
    unused: Mapped[str] = _to(ARTIFACT)
    leftovers: Mapped[Json]
    holdout_generation: Mapped[int]
    run_id: Mapped[int] = _to("runs.id")
    last_delivery_id: Mapped[int | None]
    run: Mapped[Run] = relationship(viewonly=True)
    audit: Mapped[Audit] = relationship(viewonly=True, foreign_keys="Split.audit_key")
    policy: Mapped[Policy] = relationship(viewonly=True)
    roles: Mapped[list["Role"]] = relationship(viewonly=True, order_by="Role.id")

    def role(self, name: str) -> "Role":
        return next(role for role in self.roles if role.name == name)

    @property
    def label_set(self) -> set[str]:
        """The named labels that its sources teach. Yes, no and grades are not names."""
        if not DISPLAYS[self.kind].has_named_labels:
            return set()
        other = self.run.settings["intents"]["other_label"]
        return set(self.audit.report["label_counts"]) - {other}


class Role(Record):
    """One of a split's four roles, or a sample of labelled traffic that a weighting drew up."""

    __tablename__ = "roles"
    __table_args__ = (Unique("split_id", "name"),)
    id: Mapped[Id]
    split_id: Mapped[int] = _to("splits.id")
    name: Mapped[str]
    hash: Mapped[Hash]
    artifact: Mapped[str] = _to(ARTIFACT)
    rows: Mapped[int]
    fraction: Mapped[float]
    positives: Mapped[int]
    negatives: Mapped[int]
    components: Mapped[int]


class Weighting(Record):
    """What a split has to say for a query mix. `weights` are of its held-out rows, if they change.

    `shares` has the labelled mixes that it is made of. Where there is a `traffic` sample, that has
    the last word. `lacking` says why no calibration can rest on it, if none can.
    """

    __tablename__ = "weightings"
    __table_args__ = (Unique("split_id", "query_mix"),)
    id: Mapped[Id]
    split_id: Mapped[int] = _to("splits.id")
    query_mix: Mapped[str] = _to("query_mixes.digest")
    weights: Mapped[str | None] = _to(ARTIFACT)
    uncovered_share: Mapped[float]
    support: Mapped[Json]
    evidence: Mapped[Hash | None]
    shares: Mapped[dict[str, float] | None] = mapped_column(JSON(none_as_null=True))
    lacking: Mapped[str | None]
    traffic_id: Mapped[int | None] = _to("roles.id")
    traffic_labels: Mapped[int | None]
    labelled_at: Mapped[datetime | None] = mapped_column(Utc)
    split: Mapped[Split] = relationship(viewonly=True)
    mix: Mapped[QueryMix] = relationship(viewonly=True, lazy="joined")
    traffic: Mapped[Role | None] = relationship(viewonly=True)

    def deciding(self, role: str) -> Role:
        """The rows that do this role's job: the traffic's labels, if there are any."""
        return self.traffic or self.split.role(role)

    def binding(self, scorer: str) -> Binding:
        """What a calibration earns by being fitted on these rows."""
        return Binding(scorer, self.query_mix, self.split.label_policy, self.evidence)


class Scorer(Record):
    __tablename__ = "scorers"
    digest: Mapped[str] = _to(ARTIFACT, primary_key=True)
    kind: Mapped[str]
    candidate: Mapped[str]
    external_version: Mapped[str | None]
    pretrained: Mapped[list[dict[str, Any]]] = mapped_column(JSON)


class Training(Record):
    """`probe` holds some rows and the scores that the scorer gave them before it was saved.

    `withheld` has the keys of the training rows that were kept from it, to calibrate repeats on.
    """

    __tablename__ = "trainings"
    key: Mapped[Key]
    scorer_digest: Mapped[str] = _to("scorers.digest", index=True)
    split_id: Mapped[int] = _to("splits.id")
    seed: Mapped[int]
    probe: Mapped[str] = _to(ARTIFACT)
    seconds: Mapped[float]
    withheld: Mapped[str | None] = _to(ARTIFACT)
    run_id: Mapped[int] = _to("runs.id")
    scorer: Mapped[Scorer] = relationship(viewonly=True, lazy="joined")
    split: Mapped[Split] = relationship(viewonly=True)


class Calibration(Record):
    """`out_of_fold` has each traffic row that it was fitted on, scored by a fit without it."""

    __tablename__ = "calibrations"
    digest: Mapped[str] = _to(ARTIFACT, primary_key=True)
    scorer: Mapped[str] = _to("scorers.digest")
    query_mix: Mapped[str] = _to("query_mixes.digest")
    label_policy: Mapped[str] = _to("label_policies.digest")
    role_hash: Mapped[Hash]
    method: Mapped[str]
    rows: Mapped[int]
    effective_rows: Mapped[float]
    segments: Mapped[int]
    cross_fitted: Mapped[bool]
    evidence: Mapped[Hash | None]
    out_of_fold: Mapped[str | None] = _to(ARTIFACT)
    policy: Mapped[Policy] = relationship(viewonly=True)

    @property
    def binding(self) -> Binding:
        return Binding(self.scorer, self.query_mix, self.label_policy, self.evidence)


class Decision(Record):
    __tablename__ = "decision_policies"
    digest: Mapped[str] = _to(ARTIFACT, primary_key=True)
    objective: Mapped[str]
    threshold: Mapped[float]
    review_from: Mapped[float | None]
    ideal_threshold: Mapped[float | None]
    promise: Mapped[str | None]
    caveat: Mapped[str | None]
    note: Mapped[str | None]
    options: Mapped[list[dict[str, Any]]] = mapped_column(JSON)
    role: Mapped[str]
    role_hash: Mapped[Hash]


class Contender(Record):
    """A calibrated scorer in one run, with the tuning figures that picked the winner."""

    __tablename__ = "contenders"
    id: Mapped[Id]
    run_id: Mapped[int] = _to("runs.id", index=True)
    training_key: Mapped[str] = _to("trainings.key")
    weighting_id: Mapped[int] = _to("weightings.id")
    calibration_digest: Mapped[str] = _to("calibrations.digest")
    decision_digest: Mapped[str] = _to("decision_policies.digest")
    manifest: Mapped[str] = _to(ARTIFACT)
    tuning_log_loss: Mapped[float]
    tuning_roc_auc: Mapped[float | None]
    rows_per_second: Mapped[float]
    tuning_also_stopped_training: Mapped[bool]
    training: Mapped[Training] = relationship(viewonly=True)


class Version(Record):
    __tablename__ = "versions"
    __table_args__ = (Unique("model", "number"), Unique("model", "digest"))
    id: Mapped[Id]
    model: Mapped[str]
    number: Mapped[int]
    digest: Mapped[str] = _to(ARTIFACT)
    training_key: Mapped[str] = _to("trainings.key")
    calibration_digest: Mapped[str] = _to("calibrations.digest")
    decision_digest: Mapped[str] = _to("decision_policies.digest")
    weighting_id: Mapped[int] = _to("weightings.id")
    triggers: Mapped[Names]
    refit_of_id: Mapped[int | None] = _to("versions.id")
    tuning_also_stopped_training: Mapped[bool]
    run_id: Mapped[int] = _to("runs.id")
    at: Mapped[Now]
    training: Mapped[Training] = relationship(viewonly=True)
    calibration: Mapped[Calibration] = relationship(viewonly=True)
    decision: Mapped[Decision] = relationship(viewonly=True)
    weighting: Mapped[Weighting] = relationship(viewonly=True)
    refit_of: Mapped["Version | None"] = relationship(viewonly=True, remote_side="Version.id")
    run: Mapped[Run] = relationship(viewonly=True)
    evaluations: Mapped[list["Evaluation"]] = relationship(
        viewonly=True, order_by="Evaluation.id", foreign_keys="Evaluation.version_id"
    )

    @property
    def evaluation(self) -> "Evaluation":
        """The latest. A version is registered together with its first."""
        return self.evaluations[-1]


class Evaluation(Record):
    """The three `*_id`s of changes say what was current; any later change makes it lapse."""

    __tablename__ = "evaluations"
    id: Mapped[Id]
    version_id: Mapped[int] = _to("versions.id", index=True)
    weighting_id: Mapped[int] = _to("weightings.id")
    live_version_id: Mapped[int | None] = _to("versions.id")
    policy_change_id: Mapped[int] = _to("policy_changes.id")
    mix_change_id: Mapped[int] = _to("mix_changes.id")
    promotion_id: Mapped[int | None] = _to("promotions.id")
    inputs: Mapped[Hash]
    required_approvals: Mapped[int]
    separate_approver: Mapped[bool]
    predictions: Mapped[str] = _to(ARTIFACT)
    details: Mapped[Json]
    run_id: Mapped[int] = _to("runs.id")
    at: Mapped[Now]
    weighting: Mapped[Weighting] = relationship(viewonly=True)
    live: Mapped[Version | None] = relationship(
        viewonly=True, foreign_keys="Evaluation.live_version_id"
    )
    run: Mapped[Run] = relationship(viewonly=True)
    metrics: Mapped[list["Metric"]] = relationship(viewonly=True, order_by="Metric.id")
    verdicts: Mapped[list["Verdict"]] = relationship(viewonly=True, order_by="Verdict.id")
    approvals: Mapped[list["Approval"]] = relationship(viewonly=True, order_by="Approval.id")

    def measured(self, subject: str = "version") -> dict[str, float | None]:
        return {m.name: m.value for m in self.metrics if m.subject == subject and not m.segment}


class Metric(Record):
    """`subject` says whose figure it is: the version's, or beside it, live's or the control's."""

    __tablename__ = "metrics"
    id: Mapped[Id]
    evaluation_id: Mapped[int] = _to("evaluations.id", index=True)
    version_id: Mapped[int] = _to("versions.id")
    role_id: Mapped[int] = _to("roles.id")
    role_hash: Mapped[Hash]
    subject: Mapped[str]
    segment: Mapped[str | None]
    name: Mapped[str]
    value: Mapped[float | None]


class Verdict(Record):
    __tablename__ = "gate_verdicts"
    __table_args__ = (Unique("evaluation_id", "gate"),)
    id: Mapped[Id]
    evaluation_id: Mapped[int] = _to("evaluations.id")
    gate: Mapped[str]
    passed: Mapped[bool]
    value: Mapped[float | None]
    bound: Mapped[float | None]
    sentence: Mapped[str]
    inconclusive: Mapped[bool] = mapped_column(server_default=false())

    @property
    def failed(self) -> bool:
        return not (self.passed or self.inconclusive)


class Approval(Signed, Record):
    __tablename__ = "approvals"
    id: Mapped[Id]
    evaluation_id: Mapped[int] = _to("evaluations.id", index=True)
    approves: Mapped[bool]
    waived: Mapped[Names]
    reason: Mapped[str | None]

    @property
    def identity(self) -> str:
        """Who is counted: the login that the database checked, or on SQLite the name given."""
        return self.db_login or self.by.casefold()


class ApprovalRule(Signed, Record):
    __tablename__ = "approval_rules"
    id: Mapped[Id]
    model: Mapped[Model]
    required: Mapped[int]
    separate_approver: Mapped[bool]
    reason: Mapped[str | None]


class Promotion(Signed, Record):
    """A change of what is live: promote, rollback or withdraw. The latest row is the live one."""

    __tablename__ = "promotions"
    id: Mapped[Id]
    model: Mapped[Model]
    action: Mapped[str]
    version_id: Mapped[int | None] = _to("versions.id")
    previous_id: Mapped[int | None] = _to("versions.id")
    reason: Mapped[str | None]
    version: Mapped[Version | None] = relationship(
        viewonly=True, foreign_keys="Promotion.version_id"
    )
    previous: Mapped[Version | None] = relationship(
        viewonly=True, foreign_keys="Promotion.previous_id"
    )
    # No foreign key, since evaluations already point here and a cycle would hinder restores.
    evaluation_id: Mapped[int | None]


class Lease(Record):
    """Whose turn it is. `token` names the holder, which keeps moving `expires_at` on."""

    __tablename__ = "leases"
    name: Mapped[str] = mapped_column(primary_key=True)
    token: Mapped[Hash]
    machine: Mapped[Hash]
    pid: Mapped[int]
    expires_at: Mapped[datetime] = mapped_column(Utc)


class Schedule(Record):
    """`hours` is the longest gap between two runs that Prefect has been told to start."""

    __tablename__ = "schedules"
    id: Mapped[Id]
    model: Mapped[Model]
    flow: Mapped[str]
    hours: Mapped[float]
    at: Mapped[Now]


class Alert(Record):
    """Something to tell people, once: `key` fingerprints its occasion."""

    __tablename__ = "alerts"
    __table_args__ = (Unique("model", "key"),)
    id: Mapped[Id]
    model: Mapped[Model]
    key: Mapped[Hash]
    state: Mapped[str]
    flow: Mapped[str | None]
    version: Mapped[int | None]
    text: Mapped[str]
    at: Mapped[Now]


class AlertReceipt(Record):
    """The webhook with this hash is owed none of the model's alerts up to `alert_id`."""

    __tablename__ = "alert_receipts"
    id: Mapped[Id]
    model: Mapped[Model]
    webhook: Mapped[Hash]
    alert_id: Mapped[int]
    at: Mapped[Now]
