"""LETOR and SVMlight text: `GRADE qid:QUERY NUMBER:VALUE ... # docid = DOCUMENT`."""

import re
from collections.abc import Callable, Iterator, Sequence

from quorabust.core.errors import InputError
from quorabust.data.columns import MAX_COLUMNS
from quorabust.data.sources import Source

_LINE = re.compile(r"\s*([^\s#]+)\s+qid:([^\s#]+)((?:\s+\d{1,9}:[^\s#:]+)*)\s*(?:#(.*))?\s*")
_DOCUMENT = re.compile(r"docid\s*=\s*(\S+)")


def looks_like(top: Sequence[str]) -> bool:
    first = next((line for line in top if not _is_comment(line)), "")
    return re.match(r"\s*[^\s,;]+\s+qid:", first) is not None


def records(
    source: Source, lines: Callable[[], Iterator[str]], expected: Sequence[str]
) -> Iterator[tuple[int, list[str]]]:
    """A feature that a line leaves out is zero, also one of `expected` that every line does."""
    # Any line may bring a new feature, so the header takes a pass of its own.
    seen = {int(found[1]) for each in expected if (found := re.fullmatch(r"feature_(\d+)", each))}
    for _, _, values in _parsed(source, lines()):
        seen.update(values)
    numbers = range(min(*seen, 1, 1), max(seen, default=0) + 1)
    if len(numbers) > MAX_COLUMNS:
        raise InputError(
            f"{source.name}: feature {numbers[-1]:,}; the limit is {MAX_COLUMNS:,} columns."
        )
    yield 1, ["grade", "query_id", "doc_id", *(f"feature_{number}" for number in numbers)]
    for line, start, values in _parsed(source, lines()):
        yield line, start + [values.get(number, "0") for number in numbers]


def _is_comment(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


def _parsed(
    source: Source, lines: Iterator[str]
) -> Iterator[tuple[int, list[str], dict[int, str]]]:
    for number, line in enumerate(lines, start=1):
        if _is_comment(line):
            continue
        found = _LINE.fullmatch(line)
        words = found[3].replace(":", " ").split() if found else []
        values = dict(zip(map(int, words[::2]), words[1::2], strict=True))
        if not found or 2 * len(values) < len(words):
            quoted = "" if source.is_private else f", and found {line.strip()[:60]!r}"
            raise InputError(
                f"{source.name}, line {number:,}: expected GRADE qid:QUERY NUMBER:VALUE ..., with "
                f"each feature once{quoted}."
            )
        document = _DOCUMENT.search(found[4] or "")
        yield number, [found[1], found[2], document[1] if document else ""], values
