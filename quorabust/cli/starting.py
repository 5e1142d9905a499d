"""`quorabust init`."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

from typer import Argument

from quorabust.cli.app import Reply
from quorabust.core.files import write_file
from quorabust.presentation import next_step, paragraphs


def init(folder: Annotated[Path, Argument(help="By default, this one.")] = Path()) -> Reply:
    """Write a commented quorabust.toml, and a prefect.yaml with schedules. Overwrites nothing."""
    written, kept = list[str](), list[str]()
    for name in ("quorabust.toml", "prefect.yaml"):
        path = folder / name
        (kept if path.exists() else written).append(str(path))
        if not path.exists():
            write_file(path, (files("quorabust.cli") / "starter" / name).read_bytes())
    lines = [*(f"Wrote {name}" for name in written), *(f"Kept your {name}" for name in kept)]
    step = "quorabust run SOURCE"
    data = {"files": written, "kept": kept, "next": step}
    return Reply(data, paragraphs("\n".join(lines), next_step(step)))
