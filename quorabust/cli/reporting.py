"""`quorabust report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from quorabust.cli.app import Reply
from quorabust.cli.startup import importing
from quorabust.core.errors import InputError
from quorabust.core.files import write_file
from quorabust.core.settings import load_settings
from quorabust.registry.workspace import Workspace


def report(
    version: Annotated[int | None, Argument(help="Without one, the model's history.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="By default, NAME-VERSION.html here.")
    ] = None,
) -> Reply:
    """Write a self-contained HTML report and, for a version, a Markdown model card beside it."""
    with importing():
        from quorabust.report.content import history_content, version_content
        from quorabust.report.render import render

    workspace = Workspace(load_settings())
    out = out or Path(f"{workspace.settings.name}-{version or 'history'}.html")
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the report's name must end in .html.")
    with workspace.reading() as model:
        if version is None:
            content, files = history_content(model), {"history.html": out}
        else:
            content = version_content(model, workspace.store, model.version(version))
            files = {"version.html": out, "card.md": out.with_suffix(".card.md")}
    for template, path in files.items():
        write_file(path, render(template, content))
    names = [str(path) for path in files.values()]
    return Reply({"version": version, "files": names}, "\n".join(f"Wrote {name}" for name in names))
