"""Fill the templates. Every value is escaped for where it lands, so users' text stays text."""

import re
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from quorabust.presentation import METRIC_NAMES, cell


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
    return environment.get_template(template).render(**content, metric_names=METRIC_NAMES).encode()
