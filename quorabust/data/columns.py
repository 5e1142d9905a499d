"""Match the columns that a command needs to the header that a file has."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from quorabust.core.errors import InputError

MAX_COLUMNS = 2000
# What other data sets call our columns. Used only to suggest a mapping, never to guess one.
_KNOWN_AS = {
    "question1": ("sentence1", "text1", "texta", "q1", "query"),
    "question2": ("sentence2", "text2", "textb", "q2", "document"),
    "is_duplicate": ("label", "target", "duplicate", "y"),
    "score": ("prob", "probability", "prediction", "pred", "p"),
    "label": ("isduplicate", "intent", "category", "class", "target", "actual", "ytrue", "y"),
    "text": ("utterance", "sentence", "message", "query"),
    "query_id": ("qid", "query"),
    "grade": ("relevance", "rel", "label", "target"),
}
# A column of numbers goes by its name behind this mark, so that it can't be taken for one of ours.
NUMBER = "#"
# Row numbers, labels and our own outputs are no features, unless they are named as such.
_NO_FEATURE = re.compile(
    r"|unnamed\d*|index|id|row|weight|grade|label|labelpolicy|relevance|relevant"
    r"|prob|rawprob|isrelevant|queryrank|nogoodresults|needsreview|error"
)


class MissingColumns(InputError):
    def __init__(self, message: str, header: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.header = header


def plain(name: str) -> str:
    """A header cell without case, spacing or punctuation: "Is Duplicate" is is_duplicate."""
    return re.sub(r"[\W_]+", "", name.casefold())


def feature_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.casefold()).strip("_")


@dataclass(frozen=True)
class Columns:
    """Each entry of `required` lists alternatives, of which a file must have at least one.

    `numbers` are required too. None stands for whichever other columns the file has.
    """

    required: tuple[tuple[str, ...], ...]
    optional: tuple[str, ...] = ()
    numbers: tuple[str, ...] | None = ()

    @property
    def names(self) -> list[str]:
        return [name for choices in self.required for name in choices] + list(self.optional)

    def found_in(self, header: Iterable[str], mapping: Mapping[str, str | int]) -> bool:
        have = {plain(cell) for cell in header}
        return all(
            any(plain(str(mapping.get(name, name))) in have for name in choices)
            for choices in self.required
        )

    def locate(
        self, header: Sequence[str], mapping: Mapping[str, str | int], where: str
    ) -> dict[str, int]:
        """The position of each of our columns that the header has."""
        if len(header) > MAX_COLUMNS:
            raise InputError(f"{where}: {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
        cells = [plain(cell) for cell in header]
        taken = {plain(str(theirs)) for theirs in mapping.values()}
        positions, numbers = {}, self.numbers or ()
        for name in (*self.names, *numbers):
            if name not in mapping and plain(name) in taken:
                continue
            wanted = plain(str(mapping.get(name, name)))
            if cells.count(wanted) > 1:
                raise InputError(f"{where}: {cells.count(wanted)} columns are named {name}.")
            if wanted in cells:
                positions[name] = cells.index(wanted)
            elif name in mapping:
                raise InputError(
                    f'{where}: {name} is mapped to "{mapping[name]}", which is absent.'
                )
        needed = (*self.required, *((name,) for name in numbers))
        missing = [choices for choices in needed if not positions.keys() & set(choices)]
        if missing:
            unused = [cell for k, cell in enumerate(header) if k not in positions.values()]
            raise MissingColumns(f"{where}: {self._explain(missing, header, unused)}", header)
        for name in numbers:
            positions[NUMBER + name] = positions.pop(name)
        if self.numbers is None:
            for k in sorted(set(range(len(header))) - set(positions.values())):
                if not _NO_FEATURE.fullmatch(cells[k]):
                    if cells.count(cells[k]) > 1:
                        raise InputError(f"{where}: several columns are named {header[k]}.")
                    positions[NUMBER + feature_name(header[k])] = k
        return positions

    def _explain(
        self, missing: list[tuple[str, ...]], header: Sequence[str], unused: list[str]
    ) -> str:
        wanted = ", ".join(" or ".join(choices) for choices in missing)
        shown = ", ".join(repr(cell[:40]) for cell in header[:12])
        guesses = {choices[0]: _guess(choices[0], unused) for choices in missing}
        flags = " ".join(f"--column {name}={guess or 'NAME'}" for name, guess in guesses.items())
        advice = f"Map yours with: {flags}"
        if len(missing) == len(self.required) and not any(guesses.values()):
            numbered = (f"--column {c[0]}={k}" for k, c in enumerate(self.required, start=1))
            advice += f"\nIf the file has no header, number them: {' '.join(numbered)}"
        return f"no column {wanted}; the header has {shown}. {advice}"


def is_positional(mapping: Mapping[str, str | int]) -> bool:
    """A mapping to column numbers, counted from 1, says that the file has no header."""
    return bool(mapping) and all(str(theirs).isdigit() for theirs in mapping.values())


def _guess(name: str, header: list[str]) -> str | None:
    by_plain = {plain(cell): cell for cell in header if len(cell) < 40}
    known = [alias for alias in _KNOWN_AS.get(name, ()) if alias in by_plain]
    close = known or difflib.get_close_matches(plain(name), by_plain, n=1, cutoff=0.9)
    return close[0] if close else None
