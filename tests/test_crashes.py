import json
import random
import shutil
import signal
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from helpers import cli, pairs, save, sql

COMMANDS = {
    "run": (["run", "pairs.csv"], 24),
    "refit": (["recalibrate", "--labels", "labels.csv"], 22),
    "promote": (["promote", "1"], 2),
    "run and promote": (["run", "more.csv", "--candidate", "lexical"], 6),
}


@pytest.fixture
def driver(prefect_server):
    script = Path(__file__).with_name("crash_driver.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, script], text=True, **pipes) as process:

        def ask(folder, words, kill_at=None):
            request = {"folder": str(Path(folder).resolve()), "words": words, "kill_at": kill_at}
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def facts():
    tables = ("versions", "splits", "trainings", "evaluations", "promotions", "mix_changes")
    return (
        {table: sql(f"SELECT count(*) FROM {table}") for table in tables},
        sql("SELECT digest FROM versions ORDER BY number"),
        sql("SELECT hash FROM roles ORDER BY id"),
        cli("status")["live"],
    )


@pytest.mark.parametrize(
    "every", [pytest.param(8, marks=pytest.mark.slow), pytest.param(1, marks=pytest.mark.soak)]
)
@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_killed_at_any_step_can_be_run_again(driver, templates, name, every):
    words, points = COMMANDS[name]
    if name == "run":
        Path("start").mkdir()
    else:
        shutil.copytree(templates[0], "start")
    with chdir("start"):
        save(pairs())
        save(pairs(800, seed=1), "labels.csv")
        save(pairs(5000), "more.csv")
        if name == "promote":
            cli("approve", 1)
        if name == "run and promote":
            Path("quorabust.toml").write_text("[approvals]\nrequired = 0\n")
    status, _, steps = driver(shutil.copytree("start", "whole"), words)
    assert status == 0
    with chdir("whole"):
        expected = facts()
    # The last scenario is about its end, where evaluation, promotion and outcome are recorded.
    first = steps - points + 1 if name == "run and promote" else 1
    for kill_at in random.Random(0).sample(range(first, steps + 1), points)[::every]:
        folder = shutil.copytree("start", f"killed-{kill_at}")
        assert driver(folder, words, kill_at)[0] == -signal.SIGKILL
        with chdir(folder):
            assert cli("verify")["ok"]
            finished = sql("SELECT key, run_id FROM trainings")
            assert driver(".", words)[0] == 0
            assert facts() == expected, f"killed at step {kill_at}"
            assert set(finished) <= set(sql("SELECT key, run_id FROM trainings"))
            assert cli("verify")["ok"]
