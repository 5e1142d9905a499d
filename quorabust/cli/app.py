"""What all commands share: common options, one reply, and one way to fail."""

import inspect
import json
import logging
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from quorabust.api.model import Model
from quorabust.core.errors import InputError, QuorabustError, Refused
from quorabust.core.results import Result, harmless

VersionNumber = Annotated[int, Argument(metavar="VERSION", help="A version's number.")]
Sources = Annotated[
    list[str],
    Argument(metavar="SOURCE...", help="Files, globs, s3://bucket/key or sql:NAME."),
]
By = Annotated[str | None, Option(metavar="WHO", help="Your name; by default, your login.")]
Reason = Annotated[str | None, Option(metavar="TEXT", help="Why, for the history.")]
ColumnFlags = Annotated[
    list[str] | None,
    Option("--column", metavar="OURS=YOURS", help="Use a column of another name, or a number."),
]
Home = Annotated[Path | None, Option(help="The workspace, if not ./.quorabust.")]
Config = Annotated[Path | None, Option(help="Settings, if not ./quorabust.toml.")]
_COMMON = {
    "name": Annotated[str | None, Option(help="The model, if not `default`.")],
    "home": Home,
    "config": Config,
}
_JSON = Annotated[bool, Option("--json", help="Print one JSON object.")]


def new_app(help: str) -> typer.Typer:
    return typer.Typer(
        help=help, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )


def register(
    app: typer.Typer, function: Callable[..., Result | tuple[Result, int]], name: str | None = None
) -> None:
    """Add `--json`. A command that takes a `model` gets the options that say which, and where.

    It returns a result, and beside it an exit status if the result's own won't do.
    """
    own = dict(inspect.signature(function).parameters)
    common = _COMMON if own.pop("model", None) else {}

    def command(as_json: bool, **arguments: Any) -> None:
        flags = {option: arguments.pop(option) for option in common}
        where = "".join(
            f" --{o} {shlex.quote(str(v))}" for o, v in flags.items() if v and o != "name"
        )

        def work() -> Result | tuple[Result, int]:
            return function(Model(**flags), **arguments) if common else function(**arguments)

        raise typer.Exit(_perform(work, as_json, where))

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        *own.values(),
        *(inspect.Parameter(o, keyword, default=None, annotation=a) for o, a in common.items()),
        inspect.Parameter("as_json", keyword, default=False, annotation=_JSON),
    ]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    about = function.__doc__ or getattr(Model, function.__name__).__doc__.partition("\n")[0]
    app.command(name or function.__name__.replace("_", "-"), help=about)(command)


def _perform(work: Callable[[], Result | tuple[Result, int]], as_json: bool, where: str) -> int:
    """`where` is the flags that a suggested command needs, to reach the same workspace."""
    _show_progress()
    try:
        reply = work()
    except OSError as error:
        file = f"{error.filename}: " if error.filename else ""
        return _fail(QuorabustError(f"{file}{error.strerror or error}."), as_json, where)
    except QuorabustError as error:
        return _fail(error, as_json, where)
    result, status = reply if isinstance(reply, tuple) else (reply, reply.exit_status)
    if as_json:
        data = result.as_json()
        data |= {"next": data["next"] + where} if data.get("next") else {}
        output = json.dumps(data, allow_nan=False)
    else:
        output = harmless(result.text(f"{result.suggestion}{where}" if result.suggestion else None))
    sys.stdout.write(f"{output}\n")  # in one piece, so that `| head` breaks no pipe
    return status


def _fail(error: QuorabustError, as_json: bool, where: str) -> int:
    print(harmless(f"{error}{where if error.next else ''}"), file=sys.stderr)
    if as_json:
        state = {"state": "refused"} if isinstance(error, Refused) else {}
        step = f"{error.next}{where}" if error.next else None
        print(json.dumps({"error": error.message, "next": step, **state}))
    return error.exit_status


class _Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        sys.stderr.write(harmless(record.getMessage()) + "\n")


def _show_progress() -> None:
    logger = logging.getLogger("quorabust")
    logger.handlers, logger.propagate = [_Progress()], False
    logger.setLevel(logging.INFO)


def column_mapping(flags: list[str] | None) -> dict[str, str] | None:
    mapping = {}
    for flag in flags or ():
        ours, _, theirs = flag.partition("=")
        if not ours or not theirs:
            raise InputError(
                f"--column {flag}: write it as OURS=YOURS, such as question1=sentence1."
            )
        mapping[ours] = theirs
    return mapping or None
