"""Each row-wise file format as numbered records of text, the header first."""

import csv
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import chardet

from quorabust.core.errors import InputError
from quorabust.core.settings import InputSettings
from quorabust.data import letor
from quorabust.data.columns import MAX_COLUMNS, MissingColumns, is_positional
from quorabust.data.limits import MAX_LINE_CHARACTERS
from quorabust.data.sources import Source
from quorabust.data.workbook import filled_rows

Record: TypeAlias = tuple[int, list[str]]
IsHeader: TypeAlias = Callable[[Sequence[str]], bool]

_TITLE_LINES = 30
_DELIMITERS = ",;\t|"
_SEARCHED_BYTES = 16 << 20
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "gb18030", "big5", "cp932", "cp949"),
)
_UNDECODED = re.compile("[\ud800-\udfff]")
# An overlong text is the audit's finding, with its line; the parser shouldn't stop at it first.
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


class _OneColumn(csv.excel):
    """A lone column has nothing to separate, so a comma in it is text, quoted or not."""

    delimiter = "\x1f"


def _sample(source: Source) -> bytes:
    """The bytes around the first that isn't ASCII.

    Given a whole UTF-8 file with one stray byte, the detector would call all of it Windows-1252.
    This way the stray byte is an error, with its line.
    """
    with source.path.open("rb") as file:
        start = file.read(_SEARCHED_BYTES)
    found = re.search(rb"[\x80-\xff]", start)
    middle = found.start() // 4 * 4 if found else 0
    return start[max(0, middle - 1000) : middle + 2000]


def _lines(source: Source, settings: InputSettings) -> Iterator[str]:
    encoding = (
        settings.encoding
        or chardet.detect(
            _sample(source), include_encodings=_ENCODINGS, prefer_superset=False, compat_names=False
        )["encoding"]
    )
    if encoding is None:
        raise InputError(f"{source.name} is not text. Name Parquet *.parquet and Excel *.xlsx.")
    # A start that is all ASCII says nothing about the rest.
    encoding, number = encoding.replace("ascii", "utf-8"), 0
    try:
        with source.path.open(encoding=encoding, errors="surrogateescape", newline="") as text:
            lines = iter(partial(text.readline, MAX_LINE_CHARACTERS), "")
            for number, line in enumerate(lines, start=1):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{source.name}, line {number:,}: it reaches the limit of "
                        f"{MAX_LINE_CHARACTERS:,} characters."
                    )
                if not line.isascii() and _UNDECODED.search(line):
                    raise InputError(
                        f"{source.name}, line {number:,}: bytes that are not {encoding}, which the "
                        "rest of the file is read as. Save it as UTF-8, or set input.encoding."
                    )
                yield line
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{source.name}, after line {number:,}: {error}.") from None


def _header_index(rows: Sequence[Sequence[str]], is_header: IsHeader) -> int:
    """Skip titles. Where no row is the header, the error should be about the likeliest one."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    likeliest = next((k for k, count in enumerate(filled) if count > 1), 0)
    return next((k for k, row in enumerate(rows) if is_header(row)), likeliest)


def delimited(source: Source, settings: InputSettings, is_header: IsHeader) -> Iterator[Record]:
    lines = _lines(source, settings)
    top = list(itertools.islice(lines, _TITLE_LINES))
    if not "".join(top).strip():
        return
    if letor.looks_like(top):
        yield from letor.records(source, lambda: _lines(source, settings), settings.features)
        return
    skipped = _header_index(
        [re.split(f"[{_DELIMITERS}]", line, maxsplit=MAX_COLUMNS) for line in top], is_header
    )
    sample = top[skipped:] if is_positional(settings.columns) else top[skipped : skipped + 1]
    try:
        dialect: type[csv.Dialect] | None = csv.Sniffer().sniff(
            "".join(sample)[:20_000], _DELIMITERS
        )
    except csv.Error:
        dialect = None
    if dialect is None:
        if not is_header([top[skipped]]):
            raise MissingColumns(
                f"{source.name}, line {skipped + 1}: expected a header with columns separated by "
                f"commas, semicolons or tabs, and found {top[skipped].strip()[:60]!r}."
            )
        dialect = _OneColumn
    reader = csv.reader(
        itertools.chain(top[skipped:], lines),
        delimiter=dialect.delimiter,
        skipinitialspace=dialect.skipinitialspace,
        quoting=csv.QUOTE_MINIMAL if settings.quotes else csv.QUOTE_NONE,
        strict=True,
    )
    start = skipped + 1
    try:
        for fields in reader:
            end = skipped + reader.line_num
            if end > start and _swallowed_rows(fields, dialect.delimiter):
                raise csv.Error("it takes in what look like whole rows")
            yield start, fields
            start = end + 1
    except csv.Error as error:
        raise InputError(
            f"{source.name}, line {start:,}: a quote opens here and doesn't close properly "
            f"({error}). Write a quote inside text as two, or, if this file never quotes its "
            "fields, set input.quotes = false."
        ) from None


def _swallowed_rows(fields: list[str], delimiter: str) -> bool:
    """Whether two stray quotes, rather than a real line break, joined these lines."""
    lines = delimiter.join(fields).splitlines()
    whole = [line.count(delimiter) >= len(fields) - 1 for line in lines if line]
    if delimiter == "\t":
        return len(whole) > 1 and all(whole)
    # Commas are common in prose, so ask also that every line ends as the record does: in a number.
    endings = (line.rpartition(delimiter)[2].strip() for line in lines if line)
    return len(whole) > 1 and all(whole) and all(re.fullmatch(r"[\d.]+", e) for e in endings)


def json_lines(source: Source, settings: InputSettings, is_header: IsHeader) -> Iterator[Record]:
    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(_lines(source, settings), start=1):
            if not line.strip():
                continue
            try:
                value, cause = json.loads(line), ""
            except (ValueError, RecursionError) as error:
                value, cause = None, f" ({getattr(error, 'msg', 'it is too deep or too long')})"
            if not isinstance(value, dict):
                raise InputError(
                    f"{source.name}, line {number:,}: expected one JSON object on each line{cause}."
                )
            if "\\ud" in line.lower() and _UNDECODED.search(json.dumps(value, ensure_ascii=False)):
                raise InputError(f"{source.name}, line {number:,}: half of a \\u surrogate pair.")
            yield number, value

    # Any line may bring a new key, so the header takes a pass of its own.
    header = list(dict.fromkeys(key for _, value in objects() for key in value))
    if header:
        yield 1, header
        for number, value in objects():
            yield number, [_as_text(value.get(key)) for key in header]


def spreadsheet(source: Source, settings: InputSettings, is_header: IsHeader) -> Iterator[Record]:
    sheets: dict[str, list[Record]] = {}
    for sheet, number, cells in filled_rows(source.name, source.path):
        sheets.setdefault(sheet, []).append((number, list(map(_as_text, cells))))
    tops = {name: [cells for _, cells in rows[:_TITLE_LINES]] for name, rows in sheets.items()}
    tables = [name for name, top in tops.items() if any(map(is_header, top))]
    if len(tables) > 1:
        raise InputError(f"{source.name}: sheets {', '.join(tables)} all hold rows; keep one.")
    if chosen := next(iter(tables or sheets), None):
        rows = sheets[chosen][_header_index(tops[chosen], is_header) :]
        number, widest = max(rows, key=lambda row: len(row[1]))
        if len(widest) > MAX_COLUMNS:
            raise InputError(
                f"{source.name}, row {number:,}: a cell beyond column {MAX_COLUMNS:,}."
            )
        for number, cells in rows:
            yield number, cells + [""] * (len(widest) - len(cells))


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else str(value)


PARSERS = {"delimited": delimited, "jsonl": json_lines, "xlsx": spreadsheet}
