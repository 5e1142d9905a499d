"""Fill the templates. Every value is escaped for where it lands, so users' text stays text."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from quorabust.core.errors import InputError
from quorabust.core.files import write_file
from quorabust.core.results import cell, harmless
from quorabust.registry.workspace import Workspace
from quorabust.report.content import history_content, version_content
from quorabust.results.metrics import METRIC_NAMES


def _markdown_text(value: object) -> str:
    return re.sub(r"([\\`*\[\]<>|&!#~$]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(str(value).split()))


def render(template: str, content: Mapping[str, Any]) -> bytes:
    environment = Environment(
        loader=PackageLoader("quorabust.report"),
        autoescape=select_autoescape(["html"]),
        finalize=_markdown_text if template.endswith(".md") else None,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["cell"] = cell
    environment.filters["clock"] = lambda time: f"{time[:16].replace('T', ' ')} UTC"
    page = environment.get_template(template).render(**content, metric_names=METRIC_NAMES)
    return harmless(page).encode(errors="backslashreplace")


def write_report(workspace: Workspace, version: int | None, out: Path | None) -> list[Path]:
    out = out or Path(f"{workspace.settings.name}-{version or 'history'}.html")
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the report's name must end in .html.")
    with workspace.consulting() as model:
        if version is None:
            content = history_content(model, workspace.settings.monitoring)
            files = {"history.html": out}
        else:
            content = version_content(model, workspace.store, model.version(version))
            files = {"version.html": out, "card.md": out.with_suffix(".card.md")}
    for template, path in files.items():
        write_file(path, render(template, content))
    return list(files.values())
