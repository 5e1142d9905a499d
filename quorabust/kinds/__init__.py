"""Kinds of model. Flows, registry and gates know a kind only through `Kind`."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from quorabust.core.errors import InputError

if TYPE_CHECKING:
    from quorabust.kinds.kind import Kind

_KINDS = ("pairs", "intents", "rankings")


def get_kind(
    name: str, features: tuple[str, ...] | None = (), external_version: str | None = None
) -> "Kind":
    if name not in _KINDS:
        raise InputError(f"There is no kind {name!r}; choose from {', '.join(_KINDS)}.")
    kind: Kind = resolve_name(f"quorabust.kinds.{name}:{name.title()}")(features, external_version)
    return kind
