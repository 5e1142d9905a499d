"""Read a workbook in a process of its own, which may take only so much memory.

The library fills in the whole rectangle up to a sheet's last cell, copies a shared text for each
use of it, and aborts its process when memory runs out. So a tiny file could end ours.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from quorabust.core.errors import InputError
from quorabust.data.limits import require_modest_expansion

MAX_MEMORY_BYTES = 1_500_000_000
_UNREADABLE = 65


def filled_rows(name: str, path: Path) -> Iterator[tuple[str, int, list[Any]]]:
    """The sheet, number and cells of each row that has any, up to its last filled cell."""
    # -P keeps the user's folder off the import path.
    command = [sys.executable, "-P", "-m", __name__, str(path)]
    size, received, cause = path.stat().st_size, 0, ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as reader:
        assert reader.stdout
        try:
            for line in reader.stdout:
                require_modest_expansion(name, size, received := received + len(line))
                if not line.endswith(b"\n"):
                    break
                if isinstance(row := json.loads(line), str):
                    cause = row
                else:
                    yield row[0], row[1], row[2]
        except BaseException:
            reader.kill()
            raise
    if reader.returncode == _UNREADABLE:
        raise InputError(f"{name} can't be read as a workbook: {cause}.")
    if reader.returncode:
        raise InputError(
            f"{name} takes over {MAX_MEMORY_BYTES / 1e9:g} GB to open. Look for a stray cell far "
            "from the table (Ctrl+End goes there), or save the table as CSV."
        )


def _print_rows(path: str) -> None:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_path(path)
    for name in book.sheet_names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.start is None:
            continue
        margin = [""] * sheet.start[1]
        for number, cells in enumerate(sheet.iter_rows(), start=1):
            if cells.count("") < len(cells):
                while cells[-1] == "":
                    cells.pop()
                print(json.dumps([name, number, [*margin, *cells]], default=str))


def _limit_memory() -> None:
    with suppress(ImportError, ValueError, OSError):  # not every system can, or it has already
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))


if __name__ == "__main__":
    _limit_memory()
    try:
        _print_rows(sys.argv[1])
    except MemoryError:
        raise
    except BaseException as error:  # a panic in Rust is no Exception
        print(json.dumps(str(error)[:200]))
        sys.exit(_UNREADABLE)
