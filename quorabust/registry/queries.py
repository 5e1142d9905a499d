"""What is recorded of one model, as it stands in one transaction."""

import operator
from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import Session

from quorabust.core.errors import InputError
from quorabust.core.label_policy import LabelPolicy
from quorabust.core.settings import ApprovalSettings
from quorabust.core.steps import Step
from quorabust.registry import schema as t
from quorabust.registry.records import on_server

Event = TypeVar(
    "Event",
    t.PolicyChange,
    t.MixChange,
    t.Promotion,
    t.Split,
    t.Version,
    t.Delivery,
    t.Evidence,
    t.ApprovalRule,
    t.Run,
    t.Alert,
)


class ModelQueries:
    def __init__(self, db: Session, name: str) -> None:
        self.db = db
        self.name = name

    def step(self, action: str, *needs: str, **arguments: object) -> Step:
        return Step(action, arguments, needs, self.name)

    def latest(self, table: type[Event]) -> Event | None:
        query = sa.select(table).where(table.model == self.name).order_by(table.id.desc())
        return self.db.scalar(query.limit(1))

    def every(self, table: type[Event]) -> Sequence[Event]:
        query = sa.select(table).where(table.model == self.name).order_by(table.id)
        return self.db.scalars(query).all()

    @cached_property
    def policy_change(self) -> t.PolicyChange | None:
        return self.latest(t.PolicyChange)

    @cached_property
    def mix_change(self) -> t.MixChange | None:
        return self.latest(t.MixChange)

    @cached_property
    def promotion(self) -> t.Promotion | None:
        return self.latest(t.Promotion)

    @cached_property
    def head(self) -> t.Split | None:
        return self.latest(t.Split)

    @property
    def external_version(self) -> str | None:
        return self.head.external_version if self.head else None

    @cached_property
    def all_evidence(self) -> list[t.Evidence]:
        """Oldest first. Only a person can withdraw any, by disowning the labels that showed it."""
        return [each for each in self.every(t.Evidence) if each.delivery.use == "current"]

    @property
    def evidence(self) -> str | None:
        return self.all_evidence[-1].digest if self.all_evidence else None

    @property
    def live(self) -> t.Version | None:
        return self.promotion.version if self.promotion else None

    @property
    def moment(self) -> tuple[int | None, ...]:
        """Changes whenever the label policy, the query mix or the live version does."""
        events = (self.policy_change, self.mix_change, self.promotion)
        return tuple(event.id if event else None for event in events)

    def policies(self) -> list[LabelPolicy]:
        """Up to `policy_change`, so that both tell of one moment."""
        newest = self.policy_change.id if self.policy_change else 0
        return [change.policy.value for change in self.every(t.PolicyChange) if change.id <= newest]

    def policies_used(self) -> list[LabelPolicy]:
        """Those under which rows have been frozen."""
        used = sa.select(t.Split.label_policy).filter_by(model=self.name)
        policies = self.db.scalars(sa.select(t.Policy).where(t.Policy.digest.in_(used)))
        return [policy.value for policy in policies]

    def version(self, number: int | None = None) -> t.Version:
        """By number; with none, the live version, or else the newest."""
        newest = self.latest(t.Version)
        if newest is None:
            others = self.db.scalars(sa.select(t.Version.model).distinct()).all()
            known = f" The registry has: {', '.join(sorted(others))}." if others else ""
            message = f'Model "{self.name}" has no versions yet.{known}'
            raise InputError(message, self.step("run", "sources"))
        if number is None:
            return self.live or newest
        number = operator.index(number)  # one from a frame is a NumPy integer
        if not 1 <= number <= newest.number:
            message = f"There is no version {number}; the newest is {newest.number}."
            raise InputError(message, self.step("versions"))
        return self.db.scalars(sa.select(t.Version).filter_by(model=self.name, number=number)).one()

    @cached_property
    def left_service(self) -> dict[int, int]:
        """For each version that has stopped being live, the last change that removed it."""
        changes = self.every(t.Promotion)
        return {change.previous_id: change.id for change in changes if change.previous_id}

    def approvers(self, evaluation: t.Evaluation) -> set[str]:
        return {approval.identity for approval in evaluation.approvals if approval.approves}

    @cached_property
    def approval_rule(self) -> t.ApprovalRule | None:
        return self.latest(t.ApprovalRule)

    @property
    def least_approvals(self) -> ApprovalSettings:
        """What no setting can lower. With no rule recorded, PostgreSQL asks for one approval."""
        if rule := self.approval_rule:
            return ApprovalSettings(
                required=rule.required, separate_approver=rule.separate_approver
            )
        return ApprovalSettings(required=int(on_server(self.db)))

    def required_approvals(self, evaluation: t.Evaluation) -> int:
        return max(evaluation.required_approvals, self.least_approvals.required)

    def holdout_uses(self, generation: int) -> int:
        """How many distinct scorers this holdout has judged for promotion."""
        query = (
            sa.select(sa.func.count(t.Training.scorer_digest.distinct()))
            .select_from(t.Evaluation)
            .join(t.Version, t.Version.id == t.Evaluation.version_id)
            .join(t.Training, t.Training.key == t.Version.training_key)
            .join(t.Weighting, t.Weighting.id == t.Evaluation.weighting_id)
            .join(t.Split, t.Split.id == t.Weighting.split_id)
            .where(t.Version.model == self.name, t.Split.holdout_generation == generation)
            .where(t.Weighting.traffic_id.is_(None))
        )
        return self.db.scalar(query) or 0

    def last_outcome(self, *conditions: sa.ColumnElement[bool]) -> t.RunOutcome | None:
        query = sa.select(t.RunOutcome).join(t.Run).where(t.Run.model == self.name, *conditions)
        return self.db.scalar(query.order_by(t.RunOutcome.at.desc()).limit(1))
