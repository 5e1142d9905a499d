"""Every kind, by name."""

from quorabust.core.errors import InputError
from quorabust.kinds.intents.kind import Intents
from quorabust.kinds.kind import Kind
from quorabust.kinds.pairs.kind import Pairs
from quorabust.kinds.rankings.kind import Rankings

_KINDS: dict[str, type[Kind]] = {"pairs": Pairs, "intents": Intents, "rankings": Rankings}


def get_kind(
    name: str, features: tuple[str, ...] | None = (), external_version: str | None = None
) -> Kind:
    if name not in _KINDS:
        raise InputError(f"There is no kind {name!r}; choose from {', '.join(_KINDS)}.")
    return _KINDS[name](features, external_version)
