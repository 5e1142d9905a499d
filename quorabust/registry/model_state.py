"""A model as it stands in one transaction. Nothing here is stored; all of it is derived."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Literal, TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import Session

from quorabust.core.binding import Binding, Change
from quorabust.core.errors import InputError
from quorabust.core.label_policy import LabelPolicy, declare
from quorabust.registry import schema as t
from quorabust.registry.records import add, add_once, signature

VersionState = Literal[
    "awaiting_approval", "approved", "superseded", "rejected", "refused", "live", "retired"
]
Event = TypeVar(
    "Event", t.PolicyChange, t.MixChange, t.Promotion, t.Split, t.Version, t.Delivery, t.Evidence
)


class ModelState:
    def __init__(self, db: Session, name: str) -> None:
        self.db = db
        self.name = name

    def command(self, words: str) -> str:
        """What to type, for this model."""
        return f"quorabust {words}" + ("" if self.name == "default" else f" --name {self.name}")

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

    def retired_labels(self, version: t.Version) -> list[str]:
        """Those that it can answer with, and that the sources no longer have."""
        today = self.head.label_set if self.head else None
        return sorted(version.training.split.label_set - today) if today else []

    def can_be_refitted(self, version: t.Version) -> bool:
        return not (self.is_outdated(version.training.scorer) or self.retired_labels(version))

    def is_outdated(self, scorer: t.Scorer) -> bool:
        """Whether it reads scores from a version of the user's own model that is gone."""
        needed = scorer.external_version
        return needed is not None and needed != self.external_version

    @property
    def live(self) -> t.Version | None:
        return self.promotion.version if self.promotion else None

    @property
    def moment(self) -> tuple[int | None, ...]:
        """Changes whenever the label policy, the query mix or the live version does."""
        events = (self.policy_change, self.mix_change, self.promotion)
        return tuple(event.id if event else None for event in events)

    def policies(self) -> list[LabelPolicy]:
        return [change.policy.value for change in self.every(t.PolicyChange)]

    def policies_used(self) -> list[LabelPolicy]:
        """Those under which rows have been frozen."""
        used = sa.select(t.Split.label_policy).filter_by(model=self.name)
        policies = self.db.scalars(sa.select(t.Policy).where(t.Policy.digest.in_(used)))
        return [policy.value for policy in policies]

    def set_policy(
        self,
        name: str,
        guidelines: str | None = None,
        positive_at: float | None = None,
        by: str | None = None,
    ) -> LabelPolicy:
        history = self.policies()
        policy = declare(history, name, guidelines, positive_at)
        if history[-1:] != [policy]:
            add_once(self.db, t.Policy(digest=policy.digest, **asdict(policy)))
            change = t.PolicyChange(
                model=self.name, label_policy=policy.digest, **signature(self.db, by)
            )
            self.policy_change = add(self.db, change)
        return policy

    def version(self, number: int | None = None) -> t.Version:
        """By number; with none, the live version, or else the newest."""
        newest = self.latest(t.Version)
        if newest is None:
            others = self.db.scalars(sa.select(t.Version.model).distinct()).all()
            known = f" The registry has: {', '.join(sorted(others))}." if others else ""
            message = f'Model "{self.name}" has no versions yet.{known}'
            raise InputError(message, self.command("run SOURCE"))
        if number is None:
            return self.live or newest
        if not 1 <= number <= newest.number:
            message = f"There is no version {number}; the newest is {newest.number}."
            raise InputError(message, self.command("list"))
        return self.db.scalars(sa.select(t.Version).filter_by(model=self.name, number=number)).one()

    def required_binding(self, version: t.Version) -> Binding:
        """What this version's calibration must have been fitted for, to be promoted today."""
        scorer, policy = version.training.scorer, self.policy_change
        return Binding(
            scorer="" if self.is_outdated(scorer) else scorer.digest,
            query_mix=self.mix_change.query_mix if self.mix_change else "",
            label_policy=policy.label_policy if policy and not self.retired_labels(version) else "",
            evidence=self.evidence,
        )

    def stale(self, version: t.Version) -> list[Change]:
        return version.calibration.binding.changes(self.required_binding(version))

    def why_stale(self, version: t.Version) -> str:
        binding, today = version.calibration.binding, self.required_binding(version)
        policy = self.policy_change.policy.value if self.policy_change else None
        then, now = version.training.scorer.external_version, self.external_version or "none"
        causes = {
            "scorer": f'for external version "{then}"; the current one is "{now}"'
            if then
            else "for another scorer",
            "query_mix": f"for query mix {binding.query_mix[:12]}; the current one is "
            f"{today.query_mix[:12]}",
            "label_policy": f"under label policy {version.calibration.policy.value}; the current "
            f"one is {policy}",
            "evidence": "on labels that have since been withdrawn",
        }
        if retired := self.retired_labels(version):
            names = ", ".join(map(repr, retired[:5])) + (", ..." if len(retired) > 5 else "")
            causes["label_policy"] = f"for labels that are retired: {names}"
        if (
            binding.evidence in (None, *(each.digest for each in self.all_evidence))
            and today.evidence
        ):
            last = self.all_evidence[-1]
            causes["evidence"] = f"before the evidence of {last.at:%Y-%m-%d}. {last.sentence[:-1]}"
        return " ".join(
            f"Version {version.number} was calibrated {causes[change]}."
            for change in self.stale(version)
        )

    def has_lapsed(self, evaluation: t.Evaluation) -> bool:
        seen = (evaluation.policy_change_id, evaluation.mix_change_id, evaluation.promotion_id)
        return seen != self.moment

    @cached_property
    def left_service(self) -> dict[int, int]:
        """For each version that has stopped being live, the last change that removed it."""
        changes = self.every(t.Promotion)
        return {change.previous_id: change.id for change in changes if change.previous_id}

    def approvers(self, evaluation: t.Evaluation) -> set[str]:
        return {approval.by.casefold() for approval in evaluation.approvals if approval.approves}

    def state(self, version: t.Version) -> VersionState:
        """A newer version supersedes one that waits, unless that is evaluated again."""
        state, newest = self._own_state(version), self._newest_passed
        waits = state in ("awaiting_approval", "approved")
        if waits and newest and version.evaluation.id < newest.evaluations[0].id:
            return "superseded"
        return state

    @cached_property
    def _newest_passed(self) -> t.Version | None:
        newest = self.latest(t.Version)
        older = (self.version(n) for n in range(newest.number if newest else 0, 0, -1))
        return next((v for v in older if self._own_state(v) not in ("refused", "rejected")), None)

    @property
    def waiting(self) -> t.Version | None:
        """The newest version, if it is current and only waits for people."""
        newest = self._newest_passed
        if newest is None or self.stale(newest) or self.has_lapsed(newest.evaluation):
            return None
        return newest if self.state(newest) in ("awaiting_approval", "approved") else None

    @property
    def subject(self) -> t.Version:
        """The version that traffic is held against: the live one, unless its refit is waiting."""
        return (
            self.live if self.live and not self.stale(self.live) else self.waiting or self.version()
        )

    def forget_states(self) -> None:
        """After a judgement, which may change which version is the newest to have passed."""
        self.__dict__.pop("_newest_passed", None)

    def _own_state(self, version: t.Version) -> VersionState:
        evaluation = version.evaluation
        if self.live is version:
            return "live"
        if self.left_service.get(version.id, 0) > (evaluation.promotion_id or 0):
            return "retired"
        if not all(approval.approves for approval in evaluation.approvals):
            return "rejected"
        waived = {gate for approval in evaluation.approvals for gate in approval.waived}
        if any(verdict.failed and verdict.gate not in waived for verdict in evaluation.verdicts):
            return "refused"
        enough = len(self.approvers(evaluation)) >= evaluation.required_approvals
        return "approved" if enough and not self.has_lapsed(evaluation) else "awaiting_approval"

    def next_command(self, version: t.Version) -> str | None:
        """The next step toward this version being live and current."""
        number, state = version.number, self.state(version)
        if not self.can_be_refitted(version):
            return self.command("run SOURCE")
        if self.stale(version):
            return self.command(f"recalibrate --version {number}")
        if state == "live":
            return None
        if state == "retired":
            return self.command(f"rollback --to {number}")
        if state in ("refused", "rejected"):
            return self.command(f"show {number}")
        if state == "superseded" or self.has_lapsed(version.evaluation):
            return self.command(f"evaluate {number}")
        return self.command(f"{'promote' if state == 'approved' else 'approve'} {number}")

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
