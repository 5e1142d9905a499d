"""What an audit reports."""

from quorabust.core.digests import Digest
from quorabust.core.errors import InputError
from quorabust.core.results import Fields
from quorabust.core.settings import AuditSettings


class Place(Fields):
    source: str
    unit: str
    line: int
    cause: str

    def __str__(self) -> str:
        return f"{self.source}, {self.unit} {self.line:,}"


class Finding(Fields):
    """`places` holds the first few of `rows`."""

    check: str
    rows: int
    effect: str
    places: list[Place]

    def __str__(self) -> str:
        first, others = self.places[0], self.places[1:4]
        sentence = f"{first}: {first.cause}."
        if not others:
            return sentence
        lines = ", ".join(f"{p.line:,}" if p.source == first.source else str(p) for p in others)
        more = ", ..." if self.rows > 1 + len(others) else ""
        rows, unit = ("row", first.unit) if self.rows == 2 else ("rows", f"{first.unit}s")
        return f"{sentence} {self.rows - 1:,} more {rows} like it ({unit} {lines}{more})."


class AuditReport(Fields):
    snapshot: Digest
    rows: int
    usable_rows: int
    unusable_rows: int
    repeated_rows: int
    overlapping_rows: int
    label_counts: dict[str, int]
    features: list[str]
    positive_rate: float | None
    components: int
    largest_components: list[int]
    findings: list[Finding]

    def why_stop(self, settings: AuditSettings) -> str | None:
        allowed = 0 if settings.strict else settings.max_unusable_share
        if self.usable_rows and self.unusable_rows <= allowed * self.rows:
            return None
        limit = "strict mode allows none" if settings.strict else f"the limit is {allowed:.1%}"
        return f"{self.unusable_rows:,} of {self.rows:,} rows are unusable; {limit}."

    def check(self, settings: AuditSettings) -> None:
        """Stop, before anything is frozen, when too many rows are unusable."""
        if why := self.why_stop(settings):
            causes = [str(finding) for finding in self.findings if finding.effect == "set aside"]
            raise InputError("\n".join([*causes, why]))
