"""Turn what a user names (a file, a glob, S3, a SQL query, stdin) into local files."""

import glob
import gzip
import hashlib
import json
import shutil
import sys
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from pathlib import Path, PurePosixPath

import polars as pl

from quorabust.core.digests import Digest, digest_of, fingerprint
from quorabust.core.errors import InputError
from quorabust.core.settings import Settings
from quorabust.data.frames import FRAME
from quorabust.data.limits import require_modest_expansion
from quorabust.data.roots import Roots

_BINARY_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".xlsx": "xlsx"}
_FORMATS = {**_BINARY_FORMATS, ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}


@dataclass(frozen=True)
class Source:
    name: str
    path: Path
    format: str
    # Of a frame: its columns, whose names may repeat, and the number of each row.
    columns: Sequence[pl.Series] = ()
    lines: pl.Series | None = None
    # Whether whoever named it may be unable to open it. Until it proves to be data, no error
    # then quotes it.
    is_private: bool = False

    @property
    def unit(self) -> str:
        """What a position in this source is called."""
        return "row" if self.format in ("frame", *_BINARY_FORMATS.values()) else "line"

    def is_at(self, name: str) -> bool:
        """Whether writing there would overwrite this source."""
        path = Path(name).expanduser()
        return name == self.name or (
            path.exists() and not self.columns and path.samefile(self.path)
        )

    def digest(self) -> Digest:
        if self.lines is not None:
            parts = (
                each.to_frame().write_ipc(None).getvalue() for each in (self.lines, *self.columns)
            )
            return fingerprint(*map(digest_of, parts))
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def frame_source(name: str, columns: list[pl.Series], skip_blank_rows: bool = True) -> Source:
    """A row with nothing in it is skipped, as a blank line is."""
    if not columns:
        raise InputError(f"{name} has no columns.")
    lines = pl.int_range(1, len(columns[0]) + 1, eager=True)
    if skip_blank_rows and (kept := reduce(or_, map(_is_filled, columns))).sum() < len(lines):
        lines, columns = lines.filter(kept), [column.filter(kept) for column in columns]
    return Source(name, Path(), "frame", columns, lines)


def _is_filled(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return column.str.contains(r"\S").fill_null(False)
    return (column.fill_nan(None) if column.dtype.is_float() else column).is_not_null()


def check_names(names: Sequence[str]) -> None:
    """Refuse an address that could hold a password, before it is logged or stored anywhere."""
    for name in names:
        scheme, found, rest = name.partition("://")
        if found and (scheme != "s3" or "@" in rest.partition("/")[0]):
            raise InputError(
                "A source is a file, a glob, s3://bucket/key (with no credentials) or sql:NAME. "
                "For a database, put its url and query under [sql.NAME] in quorabust.toml."
            )


def is_plain_file(name: str) -> bool:
    """Whether a look at its start is cheap, and uses nothing up, as it would a pipe."""
    path = Path(name).expanduser()
    special = name.startswith(("s3://", "sql:", "served:")) or name == "-" or name.endswith(".gz")
    return not special and (path.is_file() or path.is_dir() or not path.exists())


@contextmanager
def open_sources(
    names: Sequence[str],
    settings: Settings,
    frames: Mapping[str, Source] | None = None,
    roots: Roots | None = None,
) -> Iterator[list[Source]]:
    """`frames` has those of the names that stand for rows in memory."""
    check_names(names)
    if not names:
        raise InputError("Name at least one source.")
    with tempfile.TemporaryDirectory(prefix="quorabust-") as folder:
        scratch = Path(folder)
        on_disk = [name for name in names if name not in (frames or {})]
        _confine(on_disk, roots)
        files = dict(file for name in on_disk for file in _fetch(name, settings, scratch))
        _confine(files, roots)  # what a pattern matches may be a link to elsewhere
        unpacked = (_unpacked(name, path, scratch) for name, path in files.items())
        in_memory = [(frames or {})[name] for name in names if name not in on_disk]
        yield [*(replace(source, is_private=bool(roots)) for source in unpacked), *in_memory]


def _confine(names: Iterable[str], roots: Roots | None) -> None:
    for name in names:
        if roots and not name.startswith(("sql:", "served:")):
            roots.require(name)


def _fetch(name: str, settings: Settings, scratch: Path) -> Iterator[tuple[str, Path]]:
    if name.startswith("s3://"):
        yield from _download(name, scratch)
    elif name.startswith("sql:"):
        yield name, _query(name.removeprefix("sql:"), settings, scratch)
    elif name == "served:":
        from quorabust.store.decision_log import DecisionLog

        yield name, _as_json_lines(DecisionLog(settings).recent_traffic(), scratch)
    elif name.startswith(FRAME):
        raise InputError("A flow takes the names of sources. Give a frame to quorabust.Model().")
    elif name == "-":
        with (scratch / "stdin").open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        yield "standard input", scratch / "stdin"
    elif (path := Path(name).expanduser()).is_dir():
        raise InputError(f"{name} is a folder; name its files, as in '{path / '*.csv'}'.")
    elif path.is_file():
        yield name, path
    elif path.exists():
        # A pipe can be read only once, and the reader looks at a file's start before its rows.
        with path.open("rb") as pipe, (copy := scratch / uuid.uuid4().hex).open("wb") as file:
            shutil.copyfileobj(pipe, file)
        yield name, copy
    else:
        matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207 (may be absolute)
        files = [match for match in matches if Path(match).is_file()]
        if not files:
            raise InputError(f"{name}: no such file.")
        yield from ((match, Path(match)) for match in files)


def _download(url: str, scratch: Path) -> Iterator[tuple[str, Path]]:
    from quorabust.store.s3 import S3Store

    bucket, _, key = url.removeprefix("s3://").partition("/")
    store = S3Store(f"s3://{bucket}")
    if key and not key.endswith("/") and store.size(key) is not None:
        keys = [key]
    else:
        listed = store.objects(under=f"{key.rstrip('/')}/" if key else "")
        # Folder markers are empty, and _SUCCESS or .crc files are a writer's bookkeeping.
        keys = [o.key for o in listed if o.size and PurePosixPath(o.key).name[0] not in "._"]
    if not keys:
        raise InputError(f"{url}: no such object, and nothing under that prefix.")
    for found in keys:
        path = scratch / (uuid.uuid4().hex + "".join(PurePosixPath(found).suffixes[-2:]))
        store.download(found, path)
        yield f"s3://{bucket}/{found}", path


def _query(name: str, settings: Settings, scratch: Path) -> Path:
    from quorabust.store.database import read_only_query

    if name not in settings.sql:
        raise InputError(f"sql:{name}: quorabust.toml has no [sql.{name}] with a url and a query.")
    source = settings.sql[name]
    rows = read_only_query(source.url.get_secret_value(), source.query, source.timeout_seconds)
    return _as_json_lines(rows, scratch)


def _as_json_lines(rows: Iterable[object], scratch: Path) -> Path:
    path = scratch / f"{uuid.uuid4().hex}.jsonl"
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, default=str, ensure_ascii=False) + "\n" for row in rows)
    return path


def _unpacked(name: str, path: Path, scratch: Path) -> Source:
    if path.suffix.lower() == ".gz":
        plain = scratch / (uuid.uuid4().hex + Path(path.stem).suffix)
        try:
            with path.open("rb") as raw, gzip.open(raw) as packed, plain.open("wb") as file:
                while block := packed.read(1 << 20):
                    file.write(block)
                    require_modest_expansion(name, raw.tell(), file.tell())
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{name} is not a whole gzip file: {error}.") from None
        path = plain
    return file_source(name, path)


def file_source(name: str, path: Path) -> Source:
    return Source(name, path, _FORMATS.get(path.suffix.lower(), "delimited"))
