"""Imports are much of a command's time. These are safe only in a process that we own."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Modules are never garbage, so the collector is kept from scanning them, now and later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def hide_scikit_learn() -> None:
    """If it is installed, XGBoost spends a second loading it, for wrappers that we don't use."""
    sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]
