"""Commands that set up a workspace, and look after it."""

import signal
from contextlib import suppress
from datetime import timedelta
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from quorabust.api import watching
from quorabust.api.model import Model
from quorabust.cli.app import Config, Home
from quorabust.core.files import write_file
from quorabust.core.results import Result
from quorabust.core.settings import load_settings
from quorabust.core.steps import Step
from quorabust.results.actions import Done, Watched, Written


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
    abandon_newer: Annotated[
        bool, Option("--abandon-newer", help="After a restore: give up what the backup lacks.")
    ] = False,
) -> Result:
    grace = timedelta(hours=older_than)
    return model.gc(older_than=grace, dry_run=dry_run, abandon_newer=abandon_newer)


def watch(
    once: Annotated[bool, Option("--once", help="Look once, as from cron.")] = False,
    every: Annotated[float, Option(metavar="SECONDS", min=0.1, help="Between looks.")] = 30,
    name: Annotated[str | None, Option(help="Only this model.")] = None,
    home: Home = None,
    config: Config = None,
) -> Result:
    """Notice crashed and overdue runs and stale versions, and send every model's alerts."""
    model = Model(name, config=config, home=home)

    def one_round() -> Watched:
        if name:
            return model.watch()
        return watching.watch_every_model(lambda each: load_settings(config, name=each, home=home))

    if once:
        return one_round()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        watching.keep_watching(one_round, model.settings, every)
    return Done(message="Stopped.")
