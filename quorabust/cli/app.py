"""What all commands share: common options, one reply, and one way to fail."""

import inspect
import json
import logging
import os
import re
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from quorabust.core.errors import InputError, QuorabustError, Refused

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
_COMMON = {
    "name": Annotated[str | None, Option(help="The model, if not `default`.")],
    "home": Annotated[Path | None, Option(help="The workspace, if not ./.quorabust.")],
    "config": Annotated[Path | None, Option(help="Settings, if not ./quorabust.toml.")],
}
_JSON = Annotated[bool, Option("--json", help="Print one JSON object.")]
# Users' text may hold escape sequences, which a terminal would obey.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Reply:
    data: dict[str, Any]
    text: str
    exit_status: int = 0


def new_app(help: str) -> typer.Typer:
    return typer.Typer(
        help=help, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )


def register(
    app: typer.Typer, function: Callable[..., Reply], name: str | None = None, model: bool = True
) -> None:
    """Add `--json`, and for a command about a `model`, the options that say which and where."""
    common = _COMMON if model else {}

    def command(as_json: bool, **arguments: Any) -> None:
        where = ""
        for option in common:
            if (value := arguments.pop(option)) is not None:
                os.environ[f"QUORABUST_{option.upper()}"] = str(value)
                where += "" if option == "name" else f" --{option} {shlex.quote(str(value))}"
        raise typer.Exit(_perform(lambda: function(**arguments), as_json, where))

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        *inspect.signature(function).parameters.values(),
        *(inspect.Parameter(o, keyword, default=None, annotation=a) for o, a in common.items()),
        inspect.Parameter("as_json", keyword, default=False, annotation=_JSON),
    ]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name or function.__name__.replace("_", "-"), help=function.__doc__)(command)


def _perform(work: Callable[[], Reply], as_json: bool, where: str) -> int:
    """`where` is the flags that a suggested command needs, to reach the same workspace."""
    _show_progress()
    try:
        reply = work()
    except OSError as error:
        file = f"{error.filename}: " if error.filename else ""
        return _fail(QuorabustError(f"{file}{error.strerror or error}."), as_json)
    except QuorabustError as error:
        error.next_command = error.next_command and error.next_command + where
        return _fail(error, as_json)
    if step := reply.data.get("next"):
        text = reply.text + where if reply.text.endswith(step) else reply.text
        reply = Reply({**reply.data, "next": step + where}, text, reply.exit_status)
    output = json.dumps(reply.data, allow_nan=False) if as_json else harmless(reply.text)
    sys.stdout.write(f"{output}\n")  # in one piece, so that `| head` breaks no pipe
    return reply.exit_status


def _fail(error: QuorabustError, as_json: bool) -> int:
    print(harmless(str(error)), file=sys.stderr)
    if as_json:
        state = {"state": "refused"} if isinstance(error, Refused) else {}
        print(json.dumps({"error": error.message, "next": error.next_command, **state}))
    return error.exit_status


def harmless(text: str) -> str:
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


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
