"""Batch retraining that never promotes a stale calibration."""

from pathlib import Path
from typing import TYPE_CHECKING

from quorabust.core import __version__
from quorabust.core.errors import InputError, IntegrityError, QuorabustError, Refused, Unavailable

if TYPE_CHECKING:
    from quorabust.api.model import Model
    from quorabust.versions.predictor import Predictor

__all__ = [
    "InputError",
    "IntegrityError",
    "Model",
    "QuorabustError",
    "Refused",
    "Unavailable",
    "__version__",
    "load",
]


def load(name_or_bundle: str | Path = "default", version: int | None = None) -> "Predictor":
    """Open a model's live version, one of its numbered versions, or an exported bundle."""
    # Imported here so that commands which never score don't pay for NumPy and XGBoost.
    from quorabust.versions.loading import open_predictor

    return open_predictor(name_or_bundle, version)


def __getattr__(name: str) -> "type[Model]":
    """`Model` brings the database library, which a bundle doesn't need."""
    if name != "Model":
        raise AttributeError(f"module 'quorabust' has no attribute {name!r}")
    from quorabust.api.model import Model

    return Model


def __dir__() -> list[str]:
    return __all__
