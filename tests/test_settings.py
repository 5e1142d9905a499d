import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from quorabust.core.settings import load_settings

from helpers import ROOT, cli, write


def test_a_flag_beats_the_environment_which_beats_the_file(monkeypatch):
    write("quorabust.toml", "seed = 1\n[roles]\ntuning = 0.2\n[models.other]\nseed = 2\n")
    assert (load_settings().seed, load_settings(name="other").seed) == (1, 2)
    monkeypatch.setenv("QUORABUST_SEED", "3")
    monkeypatch.setenv("QUORABUST_ROLES__CALIBRATION", "0.3")
    assert (load_settings(name="other").seed, load_settings(seed=4).seed) == (3, 4)
    assert (load_settings().roles.tuning, load_settings().roles.calibration) == (0.2, 0.3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[approvals]\nrequierd = 2", "did you mean approvals.required?"),
        ("sead = 2", "did you mean seed?"),
        ("[roles]\ntuning = 0.9", "leave at least 0.05 for train"),
        ("[gates]\nmin_precision = 90", "gates.min_precision"),
        ("seed = 1\nname = \n", "line 2"),
        ("models = 3", "[models.NAME]"),
    ],
)
def test_a_wrong_setting_is_named(content, message):
    write("quorabust.toml", content)
    assert message in cli("status", status=1).stderr


def test_a_named_settings_file_must_exist():
    assert "missing.toml" in cli("status", "--config", "missing.toml", status=1).stderr


def test_init_writes_settings_whose_comments_are_true_and_overwrites_nothing():
    assert cli("init")["files"] == ["quorabust.toml", "prefect.yaml"]
    assert Path("prefect.yaml").read_text() == (ROOT / "prefect.yaml").read_text()
    defaults, text = load_settings().model_dump(), Path("quorabust.toml").read_text()
    write("quorabust.toml", re.sub(r"(?m)^# (?!.*# example)", "", text))
    assert load_settings().model_dump() == defaults
    write("quorabust.toml", re.sub(r"(?m)^# ", "", text))
    assert load_settings(name="support").approvals.required == 2
    assert cli("init")["files"] == [] and load_settings().candidates


def test_the_shell_completes_commands():
    asked = {
        "_QUORABUST_COMPLETE": "complete_bash",
        "COMP_WORDS": "quorabust rec",
        "COMP_CWORD": "1",
    }
    command = [sys.executable, "-m", "quorabust"]
    assert subprocess.check_output(command, env=os.environ | asked).split() == [b"recalibrate"]
