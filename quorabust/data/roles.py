"""The roles, as they are named to users and numbered in a ledger."""

from typing import Literal

RoleName = Literal["train", "tuning", "calibration", "final_holdout"]
ROLES: tuple[RoleName, ...] = ("train", "tuning", "calibration", "final_holdout")
HELD_OUT = ROLES[1:]

TRAIN, TUNING, CALIBRATION, HOLDOUT = range(4)
# Rows gathered, unscored, to replace a holdout that has judged too many scorers.
SUCCESSOR = 4
NO_ROLE = -1

# Fewer independent examples of a class than this can't support a calibration or a verdict.
MIN_COMPONENTS = 30
