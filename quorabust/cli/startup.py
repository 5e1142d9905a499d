"""Imports are much of a command's time. These are safe only in a process that we own."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def importing() -> Iterator[None]:
    """Modules are never garbage, so the collector is kept from scanning them, now and later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_xgboost() -> None:
    """Without its scikit-learn wrappers, which we don't use and which take a second to load."""
    if "sklearn" in sys.modules:
        return
    sys.modules["sklearn"] = None  # type: ignore[assignment]
    try:
        import_module("xgboost")
    finally:
        del sys.modules["sklearn"]
