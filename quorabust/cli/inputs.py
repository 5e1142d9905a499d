"""Options that say what kind of rows a command reads, and what to do with them."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from quorabust.core.errors import InputError
from quorabust.core.settings import KindName, Settings
from quorabust.registry import schema as t
from quorabust.registry.workspace import Workspace

if TYPE_CHECKING:
    from quorabust.kinds.kind import Kind

OptionalSources = Annotated[
    list[str] | None,
    Argument(metavar="SOURCE...", help="Files, globs, s3://bucket/key or sql:NAME."),
]
KindFlag = Annotated[KindName | None, Option(help="By default the model's own, or else pairs.")]
PinFlags = Annotated[
    list[str] | None,
    Option(
        metavar="ROLE=SOURCE",
        help="A source for train, validation, tuning, calibration or final_holdout alone.",
    ),
]
ExternalFlag = Annotated[
    str | None, Option(metavar="VERSION", help="Of your own model, whose scores the rows have.")
]


def pinned(sources: list[str] | None, flags: list[str] | None) -> tuple[list[str], dict[str, str]]:
    """Every source, and the role of each one that is pinned."""
    pins: dict[str, str] = {}
    for flag in flags or ():
        role, _, source = flag.partition("=")
        if not source or pins.setdefault(source, role) != role:
            raise InputError(f"--pin {flag}: write it as ROLE=SOURCE, with one role a source.")
    if not (names := list(dict.fromkeys([*(sources or ()), *pins]))):
        raise BadParameter("name at least one.", param_hint="SOURCE")
    return names, pins


def look_up_kind(settings: Settings, retraining: bool) -> "Kind":
    from quorabust.registry.frozen import kind_of, kind_to_train

    workspace, head = Workspace(settings), None
    if workspace.registry.exists:
        with workspace.reading() as model:
            head = model.latest(t.Split)
    return kind_of(head) if head and not retraining else kind_to_train(settings, head)
