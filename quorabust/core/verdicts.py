"""A gate's verdict, and which gates an approver may waive."""

import math
from dataclasses import dataclass, replace

# Every evaluation must hold a passing verdict on each of these. No one can waive them.
INTEGRITY_GATES = ("binding_current", "roles_disjoint", "artifacts_intact", "reproducible")


@dataclass(frozen=True)
class Verdict:
    """One that is `inconclusive` has neither passed nor failed, and is left to a person."""

    gate: str
    passed: bool
    value: float | None
    bound: float | None
    sentence: str
    inconclusive: bool = False

    @property
    def failed(self) -> bool:
        return not (self.passed or self.inconclusive)

    def unless_open(self, is_open: bool, doubt: str) -> "Verdict":
        """A pass becomes inconclusive where the rows can't rule out what `doubt` names."""
        if not (self.passed and is_open):
            return self
        sentence = f"Too little evidence: {doubt}. {self.sentence}"
        return replace(self, passed=False, inconclusive=True, sentence=sentence)

    @classmethod
    def at_most(cls, gate: str, value: float | None, bound: float, sentence: str) -> "Verdict":
        return cls._compared(gate, value, bound, sentence, sign=1)

    @classmethod
    def at_least(cls, gate: str, value: float | None, bound: float, sentence: str) -> "Verdict":
        return cls._compared(gate, value, bound, sentence, sign=-1)

    @classmethod
    def _compared(
        cls, gate: str, value: float | None, bound: float, sentence: str, sign: int
    ) -> "Verdict":
        """Missing or non-finite evidence fails. `sentence` may use {value} and {bound}."""
        if value is None or not (math.isfinite(value) and math.isfinite(bound)):
            return cls(gate, False, None, None, "The evidence is missing or not a finite number.")
        passed = bool(sign * value <= sign * bound)
        return cls(gate, passed, value, bound, sentence.format(value=value, bound=bound))
