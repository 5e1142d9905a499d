"""What an operation returns: typed fields that also read as text, as HTML and as JSON."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from html import escape
from typing import Annotated, Any, TypeAlias

from pydantic import BaseModel, ConfigDict, PlainSerializer

from quorabust.core.steps import Step

Time = Annotated[datetime, PlainSerializer(lambda time: time.isoformat(timespec="milliseconds"))]
Next = Annotated[Step | None, PlainSerializer(lambda step: step and step.command)]
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    """Users' text may hold escape sequences, which a terminal would obey."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def cell(value: object) -> str:
    if value is None or value == []:
        return "-"
    if isinstance(value, float):
        return f"{value:.4f}"
    if isinstance(value, list):
        return ", ".join(map(cell, value))
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    text = " ".join(str(value).split())
    is_digest = len(text) == 64 and not text.strip("0123456789abcdef")
    return text[:12] if is_digest else text


class Table:
    def __init__(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self.header = [list(header)] if any(header) else []
        self.rows = [[cell(value) for value in row] for row in rows]

    def __bool__(self) -> bool:
        return bool(self.header or self.rows)

    def __str__(self) -> str:
        lines = self.header + self.rows
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def html(self) -> str:
        rows = (
            "".join(f'<{tag} style="text-align:left">{escape(text)}</{tag}>' for text in line)
            for tag, lines in (("th", self.header), ("td", self.rows))
            for line in lines
        )
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


Block: TypeAlias = str | Table | None


class Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    def as_json(self) -> dict[str, Any]:
        """What the command prints with --json."""
        return self.model_dump(mode="json", exclude_unset=True)


class Result(Fields):
    def blocks(self) -> list[Block]:
        """Paragraphs and tables. Empty ones are left out."""
        raise NotImplementedError

    @property
    def exit_status(self) -> int:
        return 0

    @property
    def suggestion(self) -> Step | None:
        return getattr(self, "next", None)

    def text(self, next_step: str | None) -> str:
        blocks = (*self.blocks(), next_step and f"Next: {next_step}")
        return "\n\n".join(str(block) for block in blocks if block)

    def __str__(self) -> str:
        return self.text(self.suggestion.call if self.suggestion else None)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        """Jupyter shows this."""
        blocks = (*self.blocks(), self.suggestion and f"Next: {self.suggestion.call}")
        return "".join(
            block.html()
            if isinstance(block, Table)
            else f'<p style="white-space:pre-wrap">{escape(block)}</p>'
            for block in blocks
            if block
        )
