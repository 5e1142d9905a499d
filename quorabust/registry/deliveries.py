"""What people decide about deliveries of labels, and the evidence that follows from them."""

from typing import Literal

from quorabust.core.digests import fingerprint
from quorabust.core.errors import InputError, Refused
from quorabust.registry import schema as t
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.records import add, signature

Use = Literal["current", "train", "none"]


def held(model: ModelState) -> list[t.Delivery]:
    return [delivery for delivery in model.every(t.Delivery) if delivery.use == "held"]


def decide(
    model: ModelState, number: int, use: Use, by: str | None = None, reason: str | None = None
) -> t.Delivery:
    """A delivery is today's truth, may only train, or is left out."""
    delivery = model.db.get(t.Delivery, number) if 0 < number < 2**31 else None
    if delivery is None or delivery.model != model.name:
        message = f'Model "{model.name}" has no delivery {number}.'
        raise InputError(message, model.step("deliveries"))
    if use == "current" and any(earlier.use == "train" for earlier in delivery.uses):
        raise Refused(f"A scorer may have trained on delivery {number}, so it can't judge one.")
    if use == delivery.use:
        return delivery
    row = t.DeliveryUse(delivery_id=number, use=use, reason=reason, **signature(model.db, by))
    add(model.db, row)
    model.db.expire(delivery, ["uses"])
    is_recorded = any(each.delivery_id == number for each in model.every(t.Evidence))
    if use == "current" and delivery.held_for and not is_recorded:
        record_evidence(model, delivery, number, model.version(), delivery.held_for)
    return delivery


def record_evidence(
    model: ModelState, delivery: t.Delivery, first_id: int, against: t.Version, sentence: str
) -> None:
    """Every calibration so far goes stale, and the mix that the labels speak for is today's."""
    evidence = t.Evidence(
        model=model.name,
        digest=fingerprint(delivery.snapshot, len(model.every(t.Evidence))),
        delivery_id=delivery.id,
        first_delivery_id=first_id,
        mix_moved=delivery.query_mix != against.calibration.query_mix,
        sentence=sentence,
    )
    add(model.db, evidence)
    if model.mix_change and model.mix_change.query_mix != delivery.query_mix:
        findings = {"rows": delivery.rows}
        check = t.MixCheck(
            model=model.name, run_id=delivery.run_id, verdict="delivered", report=findings
        )
        add(model.db, check)
        change = t.MixChange(model=model.name, query_mix=delivery.query_mix, check_id=check.id)
        model.mix_change = add(model.db, change)


def first_that_counts(model: ModelState, mix: str | None) -> int | None:
    """The earliest delivery that evidence has left standing for a mix; None if all labels stand.

    Where the mix had not moved, the meaning of the labels may have, so that holds for every mix.
    """
    standard = model.policy_change.policy.standard if model.policy_change else None
    starts = [
        each.first_delivery_id
        for each in model.all_evidence
        if each.delivery.policy.standard == standard
        and (not each.mix_moved or each.delivery.query_mix == mix)
    ]
    return max(starts, default=None)
