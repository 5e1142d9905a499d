"""The rule of the product."""

from dataclasses import dataclass, fields
from typing import Literal, cast

from quorabust.core.digests import Digest

Change = Literal["scorer", "query_mix", "label_policy", "evidence"]


@dataclass(frozen=True)
class Binding:
    """A calibration holds for this scorer, on this query mix, under this label policy, only.

    And only until labels contradict it: `evidence` names the last that had done so when it was fit.
    """

    scorer: Digest
    query_mix: Digest
    label_policy: Digest
    evidence: Digest | None = None

    def changes(self, current: "Binding") -> list[Change]:
        """What differs today. Any change makes the calibration stale."""
        names = (cast(Change, field.name) for field in fields(self))
        return [name for name in names if getattr(self, name) != getattr(current, name)]
