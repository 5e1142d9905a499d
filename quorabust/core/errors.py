"""Failures that a user can act on. Each says what is wrong, where, and what to type next."""

from collections.abc import Iterator
from contextlib import contextmanager

from quorabust.core.steps import Step


class QuorabustError(Exception):
    """Shown as one message with no traceback."""

    exit_status = 1

    def __init__(self, message: str, next: Step | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.next = next

    def __str__(self) -> str:
        return f"{self.message}\nRun: {self.next}" if self.next else self.message


class InputError(QuorabustError, ValueError):
    """A file, setting or argument can't be used as given."""


class IntegrityError(QuorabustError):
    """An artifact is missing, or its bytes don't match its hash."""


class Unavailable(QuorabustError):
    """A service didn't answer. The only kind of failure that is worth a retry."""


class TurnLost(QuorabustError):
    """A run was silent for so long that it was taken for dead. It may record nothing more."""


class Refused(QuorabustError):
    """A gate, a missing approval or a stale binding forbids the action."""

    exit_status = 3


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Around imports that only an optional part of the install can satisfy."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise QuorabustError(
            f"{purpose} needs the {extra} extra: {error.name} is not installed.\n"
            f"Run: pip install '.[{extra}]'  # in your clone of Quorabust"
        ) from None
