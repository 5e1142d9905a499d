"""Whether a version is stale, and its state. Nothing here is stored; all of it is derived."""

from dataclasses import asdict
from functools import cached_property
from typing import Literal

from quorabust.core.binding import Binding, Change
from quorabust.core.label_policy import LabelPolicy, declare
from quorabust.core.steps import Step
from quorabust.registry import schema as t
from quorabust.registry.queries import ModelQueries
from quorabust.registry.records import add, add_once, signature

VersionState = Literal[
    "awaiting_approval", "approved", "superseded", "rejected", "refused", "live", "retired"
]


class ModelState(ModelQueries):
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

    def has_lapsed(self, evaluation: t.Evaluation) -> bool:
        seen = (evaluation.policy_change_id, evaluation.mix_change_id, evaluation.promotion_id)
        return seen != self.moment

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
        enough = len(self.approvers(evaluation)) >= self.required_approvals(evaluation)
        return "approved" if enough and not self.has_lapsed(evaluation) else "awaiting_approval"

    def next_step(self, version: t.Version) -> Step | None:
        """The next step toward this version being live and current."""
        number, state = version.number, self.state(version)
        if not self.can_be_refitted(version):
            return self.step("run", "sources")
        if self.stale(version):
            return self.step("recalibrate", version=number)
        if state == "live":
            return None
        if state == "retired":
            return self.step("rollback", to=number)
        if state in ("refused", "rejected"):
            return self.step("show", version=number)
        if state == "superseded" or self.has_lapsed(version.evaluation):
            return self.step("evaluate", version=number)
        return self.step("promote" if state == "approved" else "approve", version=number)
