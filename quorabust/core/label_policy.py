"""A label policy: what "positive" means."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from quorabust.core.digests import Digest, fingerprint
from quorabust.core.errors import InputError


@dataclass(frozen=True)
class LabelPolicy:
    """`standard` names the judging itself. Policies that differ only in their cut share it."""

    name: str
    guidelines: str
    positive_at: float | None
    standard: str

    @property
    def digest(self) -> Digest:
        return fingerprint(self.name, self.guidelines, self.positive_at, self.standard)

    def __str__(self) -> str:
        cut = "" if self.positive_at is None else f" (grade >= {self.positive_at:g})"
        return f'"{self.name}"{cut}'


def declare(
    history: Sequence[LabelPolicy],
    name: str,
    guidelines: str | None = None,
    positive_at: float | None = None,
) -> LabelPolicy:
    """The policy that these words mean, given a model's earlier ones, oldest first."""
    if not name or name != name.strip() or len(name) > 100 or not name.isprintable():
        raise InputError("A label policy's name is 1 to 100 printable characters.")
    if "\0" in (guidelines or ""):
        raise InputError("The guidelines hold a NUL character; save them as UTF-8 text.")
    if positive_at is not None and not math.isfinite(positive_at):
        raise InputError("--positive-at must be a finite number.")
    if namesake := named(history, name):
        if guidelines not in (None, namesake.guidelines):
            raise InputError(
                f'Label policy "{name}" has other guidelines; new ones need a new name.'
            )
        cut = namesake.positive_at if positive_at is None else positive_at
        return LabelPolicy(name, namesake.guidelines, cut, namesake.standard)
    if not history:
        return LabelPolicy(name, guidelines or "", positive_at, name)
    current = history[-1]
    if positive_at not in (None, current.positive_at) and guidelines in (None, current.guidelines):
        return LabelPolicy(name, current.guidelines, positive_at, current.standard)
    # Anything but a moved cut, even a bare new name, may mean that rows would be judged otherwise.
    cut = current.positive_at if positive_at is None else positive_at
    return LabelPolicy(name, guidelines or "", cut, name)


def named(history: Sequence[LabelPolicy], name: str) -> LabelPolicy | None:
    return next((policy for policy in reversed(history) if policy.name == name), None)
