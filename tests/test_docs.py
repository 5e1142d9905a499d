import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from quorabust.settings import Settings, load_settings

from helpers import APP, ROOT, cli, sql


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert found
    return found


@pytest.mark.slow
def test_the_tutorials_commands_work(prefect):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "".join(blocks("tutorial.md", "sh"))
    subprocess.run(["bash", "-ec", script], env={**os.environ, "PATH": path}, check=True)
    assert (cli("status")["live"], cli("status")["stale"]) == (2, [])


def test_the_other_pages_examples_work(live):
    for page in ("scoring.md", "statistics.md"):
        exec("".join(blocks(page, "python")), {})
    assert sql(*blocks("architecture.md", "sql"))[0][1] == cli("show", 1)["holdout"]["log_loss"]
    Path("quorabust.toml").write_text(*blocks("settings.md", "toml"))
    assert load_settings(name="support").decision.false_positive_cost == 4


def test_every_command_and_setting_is_documented():
    page = (ROOT / "docs/settings.md").read_text()
    assert [c.name for c in APP.registered_commands if f"`{c.name}" not in page] == []
    for name, field in Settings.model_fields.items():
        keys = getattr(field.annotation, "model_fields", ())
        assert f"`{name}" in page and [key for key in keys if f".{key}`" not in page] == []
