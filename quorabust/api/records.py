"""The operations that need only the registry: reading it, and recording what people decide."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import overload

from quorabust.core.errors import InputError
from quorabust.core.settings import ApprovalSettings, Settings, checked
from quorabust.core.steps import Step
from quorabust.promotion import approvals
from quorabust.promotion.rules import set_rule
from quorabust.registry import schema as t
from quorabust.registry import views
from quorabust.registry.alerts import alert_if_stale
from quorabust.registry.database import REVISION
from quorabust.registry.deliveries import Use, decide
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.versions import find_version
from quorabust.registry.wording import rule_text
from quorabust.registry.workspace import Workspace
from quorabust.results.actions import (
    DeliveryChoice,
    Judgement,
    Live,
    LiveThen,
    Migrated,
    PolicyChange,
    RuleChange,
    ServedDecision,
)
from quorabust.results.lineage import Lineage
from quorabust.results.status import Deliveries, Delivery, Event, History, NoRegistry, Status
from quorabust.results.versions import Version, Versions
from quorabust.store.decision_log import DecisionLog
from quorabust.upkeep.webhook import send_alerts

_USES = {"current": "is today's truth", "train": "may only train", "none": "is left out"}


class Records:
    """The base of `Model`. Nothing here imports NumPy until a version is to go live."""

    settings: Settings

    @property
    def _workspace(self) -> Workspace:
        return Workspace(self.settings)

    def _step(self, action: str, *needs: str) -> Step:
        return Step(action, needs=needs, model=self.settings.name)

    @contextmanager
    def _deciding(self, may_be_first: bool = False) -> Iterator[ModelState]:
        began = datetime.now(UTC)
        if not may_be_first:
            self._workspace.require_registry()
        with self._workspace.writing() as model:
            yield model
            alert_if_stale(model)
        send_alerts(self.settings, began)

    def status(self) -> Status:
        """What is live, waiting or stale, what it rests on, and the next step."""
        if not (registry := self._workspace.registry).exists:
            return NoRegistry(
                model=self.settings.name,
                registry=registry.location,
                live=None,
                stale=[],
                waiting=[],
                held=[],
                basis="assumed",
                last_check=None,
                next=self._step("run", "sources"),
            )
        with self._workspace.reading() as model:
            return Status(**views.status(model, self.settings.monitoring))

    def versions(self) -> Versions:
        """Every version, with its state and holdout figures."""
        if not self._workspace.registry.exists:
            return Versions(versions=[], next=self._step("run", "sources"))
        with self._workspace.reading() as model:
            return Versions(versions=[Version(**each) for each in views.listing(model)])

    def show(self, version: int) -> Lineage:
        """A version's metrics, verdicts and lineage."""
        with self._workspace.reading() as model:
            return Lineage(**views.details(model, model.version(version)))

    @overload
    def history(self, at: None = None) -> History: ...

    @overload
    def history(self, at: datetime | str) -> LiveThen: ...

    def history(self, at: datetime | str | None = None) -> History | LiveThen:
        """Every run, judgement and change; or what was live `at` a time, by default in UTC."""
        if at is None:
            with self._workspace.reading() as model:
                return History(events=[Event(**each) for each in views.history(model)])
        try:
            moment = datetime.fromisoformat(at) if isinstance(at, str) else at
        except ValueError:
            raise InputError(f"--at {at}: write a time like 2027-01-31T09:00+01:00.") from None
        moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        with self._workspace.reading() as model:
            live = views.live_at(model, moment)
        message = f"At {moment.isoformat()}, {f'version {live}' if live else 'nothing'} was live."
        return LiveThen(at=moment, live=live, message=message)

    def explain(self, request_id: str) -> ServedDecision:
        """Trace a served decision to its version, calibration, roles and approver."""
        found, lineage = DecisionLog(self.settings).find(request_id), None
        if (workspace := Workspace(self.settings.changed(name=found["model"]))).registry.exists:
            with workspace.reading() as model:
                if version := find_version(model, found["version_hash"]):
                    lineage = Lineage(**views.details(model, version))
        decided = found.pop("decided")
        return ServedDecision(**found, **decided, decision=next(iter(decided)), lineage=lineage)

    def approve(
        self,
        version: int,
        *,
        by: str | None = None,
        reason: str | None = None,
        waive: str | Sequence[str] = (),
    ) -> Judgement:
        """Approve a version's latest evaluation. `waive` names failed gates that are accepted."""
        gates, rules = [waive] if isinstance(waive, str) else waive, self.settings.approvals
        with self._deciding() as model:
            return _judged(
                model, approvals.approve(model, _named(version), rules, by, reason, gates)
            )

    def reject(
        self, version: int, *, by: str | None = None, reason: str | None = None
    ) -> Judgement:
        """Reject a version's latest evaluation."""
        with self._deciding() as model:
            return _judged(model, approvals.reject(model, _named(version), by, reason))

    def promote(self, version: int, *, by: str | None = None, reason: str | None = None) -> Live:
        """Make an approved version live, if its binding, gates and hashes still hold."""
        from quorabust.promotion.live import promote

        store, rules = self._workspace.store, self.settings.approvals
        with self._deciding() as model:
            promote(model, store, _named(version), rules, by, reason)
            return _now_live(model)

    def rollback(
        self, to: int | None = None, *, by: str | None = None, reason: str | None = None
    ) -> Live:
        """Return to a version that was once live. It needs no approval, but it can't be stale."""
        from quorabust.promotion.live import rollback

        with self._deciding() as model:
            rollback(model, self._workspace.store, to, by, reason)
            return _now_live(model)

    def withdraw(self, *, by: str | None = None, reason: str | None = None) -> Live:
        """Leave nothing live."""
        from quorabust.promotion.live import withdraw

        with self._deciding() as model:
            model.version()
            withdraw(model, by, reason)
            return _now_live(model)

    def set_label_policy(
        self,
        policy: str,
        *,
        positive_at: float | None = None,
        guidelines: str | None = None,
        by: str | None = None,
    ) -> PolicyChange:
        """Declare what "positive" means from now on. Calibrations for another meaning go stale."""
        cut = None if positive_at is None else float(positive_at)  # 3 and 3.0 are one policy
        with self._deciding(may_be_first=True) as model:
            declared = model.set_policy(policy, guidelines and guidelines.strip(), cut, by)
            status = views.status(model, self.settings.monitoring)
        return PolicyChange(
            **{key: status[key] for key in ("label_policy", "live", "stale", "next")},
            message=f"The label policy is {declared}. {status['why_stale']}".strip(),
        )

    def set_approval_rule(
        self,
        required: int,
        *,
        separate_approver: bool | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> RuleChange:
        """Record how many approvals the model needs. No setting can then ask for fewer."""
        with self._deciding(may_be_first=True) as model:
            if separate_approver is None:
                separate_approver = model.least_approvals.separate_approver
            flags = {"required": required, "separate_approver": separate_approver}
            set_rule(model, rule := checked(ApprovalSettings, flags), by, reason)
        message = f'A version of "{model.name}" now needs {rule_text(rule)}.'
        return RuleChange(**rule.model_dump(), message=message)

    def deliveries(self) -> Deliveries:
        """Every batch of labels that a check or a refit was given, or that a run held."""
        with self._workspace.reading() as model:
            found = map(views.delivery_view, model.every(t.Delivery))
            return Deliveries(deliveries=[Delivery(**each) for each in found])

    def use_delivery(
        self, delivery: int, use: Use, *, by: str | None = None, reason: str | None = None
    ) -> DeliveryChoice:
        """Say what a delivery is. Disowning one also withdraws any evidence that it showed."""
        if use not in _USES:
            raise InputError(f"A delivery's use is one of {', '.join(_USES)}, and not {use!r}.")
        with self._deciding() as model:
            view = views.delivery_view(decide(model, int(delivery), use, by, reason))
            status = views.status(model, self.settings.monitoring)
        return DeliveryChoice(
            **view,
            stale=status["stale"],
            next=status["next"] if status["held"] else self._step("run", "sources"),
            message=f"Delivery {delivery} {_USES[use]}. {status['why_stale']}".strip(),
        )

    def migrate(self) -> Migrated:
        """Create or upgrade the registry's tables. Any operation does so, if its login may."""
        (registry := self._workspace.registry).migrate()
        if self.settings.decision_log_url:  # whoever serves may have no right to create its tables
            DecisionLog(self.settings).create()
        return Migrated(
            revision=REVISION, message=f"{registry.location} is at revision {REVISION}."
        )


def _named(version: int | None) -> int:
    """A refused run has no version, and that must not stand for the newest one."""
    if version is None:
        raise InputError("Name a version by its number; this is None.")
    return version


def _judged(model: ModelState, version: t.Version) -> Judgement:
    state, evaluation = model.state(version), version.evaluation
    count, required = len(model.approvers(evaluation)), model.required_approvals(evaluation)
    message = f"Version {version.number} is {state}."
    if state == "awaiting_approval":
        message = f"Version {version.number} has {count} of {required} approvals."
    step = None if state == "rejected" else model.next_step(version)
    return Judgement(
        version=version.number, state=state, approvals=count, next=step, message=message
    )


def _now_live(model: ModelState) -> Live:
    if model.live is None:
        return Live(live=None, message="Nothing is live.")
    number, step = model.live.number, model.step("predict", "sources", out="scored.csv")
    return Live(live=number, message=f"Version {number} is live.", next=step)
