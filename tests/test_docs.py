import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from quorabust import Model
from quorabust.core.settings import Settings, load_settings

from helpers import APP, ROOT, cli, pairs, save, sql


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert found
    return found


def typed(script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.check_output(
        ["bash", "-ec", script], env={**os.environ, "PATH": path}, text=True
    )


@pytest.mark.slow
def test_the_tutorials_commands_work(prefect):
    typed("".join(blocks("tutorial.md", "sh")))
    assert (cli("status")["live"], cli("status")["stale"]) == (2, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("traffic.md", "verified by 400 of its traffic's labels"),
        ("pairs.md", "Wrote calibrated.csv"),
        ("intents.md", "['get_refund', None]"),
        ("rankings.md", "[False, False]"),
    ],
)
def test_each_pages_worked_example_works(prefect, page, printed):
    assert printed in typed("".join(blocks(page, "sh")))


@pytest.mark.slow
def test_the_readmes_commands_work(prefect):
    save(pairs())
    save(pairs(400, seed=1), "new.csv")
    save(pairs(400, seed=2), "traffic.csv")
    commands = re.findall(r"(?m)^    (quorabust .*)", (ROOT / "README.md").read_text())
    assert "version 1 (calibration current)" in typed("\n".join(commands))


def test_the_python_page_goes_from_a_frame_through_a_refit(prefect, capsys):
    names = {}
    exec("".join(blocks("python.md", "python")), names)
    status, refit = names["model"].status(), names["refit"]
    assert (status.live, status.stale, status.verified_labels) == (2, [], 400)
    assert refit.holdout.ece < refit.live_holdout.ece / 2
    assert "needs_labels ['query_mix']" in capsys.readouterr().out


def test_every_method_of_the_model_is_documented():
    page = (ROOT / "docs/python.md").read_text()
    methods = [name for name in dir(Model) if not name.startswith("_")]
    assert [name for name in methods if f"`{name}" not in page] == []


def test_every_link_between_pages_leads_somewhere():
    pages = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]
    links = [
        (page, link) for page in pages for link in re.findall(r"\]\((.+?)\)", page.read_text())
    ]
    assert links
    for page, link in links:
        name, _, anchor = link.partition("#")
        content = (page.parent / (name or page.name)).read_bytes()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n".encode() in content.lower(), link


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
