"""Commands that set up a workspace, and look after it."""

from datetime import timedelta
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from quorabust.api.model import Model
from quorabust.core.files import write_file
from quorabust.core.results import Result
from quorabust.core.steps import Step
from quorabust.results.actions import Written


class Started(Written):
    kept: list[Path]


def init(folder: Annotated[Path, Argument(help="By default, this one.")] = Path()) -> Result:
    """Write a commented quorabust.toml, and a prefect.yaml with schedules. Overwrites nothing."""
    written, kept = list[Path](), list[Path]()
    for name in ("quorabust.toml", "prefect.yaml"):
        path = folder / name
        (kept if path.exists() else written).append(path)
        if not path.exists():
            write_file(path, (files("quorabust.cli") / "starter" / name).read_bytes())
    lines = [*(f"Wrote {name}" for name in written), *(f"Kept your {name}" for name in kept)]
    step = Step("run", needs=("sources",))
    return Started(files=written, kept=kept, next=step, message="\n".join(lines))


def migrate(
    model: Model,
) -> Result:
    return model.migrate()


def verify(
    model: Model,
) -> Result:
    return model.verify()


def gc(
    model: Model,
    older_than: Annotated[float, Option(metavar="HOURS", min=0, help="Spare newer objects.")] = 24,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count.")] = False,
) -> Result:
    return model.gc(older_than=timedelta(hours=older_than), dry_run=dry_run)
