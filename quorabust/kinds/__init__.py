"""Kinds of model. Flows, registry and gates know a kind only through `Kind`."""

from importlib import import_module

from quorabust.errors import InputError
from quorabust.kinds.kind import Kind

_KINDS = ("pairs",)


def get_kind(name: str) -> Kind:
    if name not in _KINDS:
        raise InputError(f"There is no kind {name!r}; choose from {', '.join(_KINDS)}.")
    kind: Kind = import_module(f"quorabust.kinds.{name}").KIND
    return kind
