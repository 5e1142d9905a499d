"""Batch retraining that never promotes a stale calibration."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from quorabust.versions.predictor import Predictor

__version__ = "0.2.0"


def load(name_or_bundle: str | Path = "default", version: int | None = None) -> "Predictor":
    """Open a model's live version, one of its numbered versions, or an exported bundle."""
    # Imported here so that commands which never score don't pay for NumPy and XGBoost.
    from quorabust.versions.loading import open_predictor

    return open_predictor(name_or_bundle, version)
