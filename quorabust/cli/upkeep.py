"""Commands that look after the workspace as a whole."""

from dataclasses import asdict
from datetime import timedelta
from typing import Annotated

from typer import Option

from quorabust.cli.app import Reply
from quorabust.core.settings import load_settings
from quorabust.registry.database import REVISION
from quorabust.registry.workspace import Workspace


def migrate() -> Reply:
    """Create or upgrade the registry's tables. Any command does so, if its login may."""
    registry = Workspace(load_settings()).registry
    registry.migrate()
    return Reply({"revision": REVISION}, f"{registry.location} is at revision {REVISION}.")


def verify() -> Reply:
    """Check every artifact's hash, and every version's binding, for all models."""
    from quorabust.upkeep.verify import verify_workspace

    result = verify_workspace(Workspace(load_settings()))
    counts = f"{result.artifacts:,} artifacts and {result.versions:,} versions"
    verdict = f"{len(result.problems):,} problems in" if result.problems else "All is well with"
    text = "\n".join([*result.problems, f"{verdict} {counts}."])
    return Reply({"ok": not result.problems, **asdict(result)}, text, 1 if result.problems else 0)


def gc(
    older_than: Annotated[float, Option(metavar="HOURS", min=0, help="Spare newer objects.")] = 24,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count.")] = False,
) -> Reply:
    """Remove stored objects that nothing names, such as those of a killed run."""
    from quorabust.upkeep.collect import collect_garbage

    found = collect_garbage(Workspace(load_settings()), timedelta(hours=older_than), dry_run)
    size = sum(item.size for item in found)
    text = (
        f"{'Would remove' if dry_run else 'Removed'} {len(found):,} objects, {size / 1e6:.1f} MB."
    )
    return Reply({"objects": len(found), "bytes": size, "dry_run": dry_run}, text)
