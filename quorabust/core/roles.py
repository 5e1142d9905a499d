"""The roles, as they are named to users and numbered in a ledger."""

from typing import Literal

RoleName = Literal["train", "tuning", "calibration", "final_holdout"]
ROLES: tuple[RoleName, ...] = ("train", "tuning", "calibration", "final_holdout")
HELD_OUT = ROLES[1:]
# Why a delivered row is in no role, though it counts: it shares a question with training data.
JUDGES_TRAFFIC = "judges_traffic"
# A column that only a sample of labelled traffic has. It is false for rows that the sources hold.
IN_TRAFFIC = "in_traffic"

TRAIN, TUNING, CALIBRATION, HOLDOUT = range(4)
# Rows gathered, unscored, to replace a holdout that has judged too many scorers.
SUCCESSOR = 4
NO_ROLE = -1

# Fewer independent examples of a class than this can't support a calibration or a verdict.
MIN_COMPONENTS = 30
