"""The stages as plain functions, and the places where a workspace can be."""

import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from quorabust import Model
from quorabust.core.arrays import Sample
from quorabust.core.settings import Settings, load_settings
from quorabust.kinds.outcomes import Judged
from quorabust.pipeline import calibrating
from quorabust.registry.workspace import Workspace
from quorabust.store.decision_log import DecisionLog

from helpers import cli

WITHOUT_PREFECT = """
import sys
sys.modules["prefect"] = None
from quorabust.core.settings import load_settings
from quorabust.pipeline import (
    admission, calibrating, concluding, contenders, evaluating, freezing, ingesting, mixes,
    monitoring, run as runs, training, weightings,
)
run = runs.start("retrain", load_settings(home="plain"), None)
split = freezing.freeze(run, ingesting.audit(run, ingesting.ingest(run, ["pairs.csv"])))
mixes.assume_mix(run, split)
weighting = weightings.weigh(run, split)
keys, jobs = training.plan_training(run, weighting, *contenders.waves(run), {})
for job in jobs:
    training.record_training(run, job, training.train(job))
selection = calibrating.calibrate(run, weighting, contenders.trained_contenders(run, keys))
print(concluding.promote(run, evaluating.evaluate(run, weighting, selection)).hash)
"""


def test_the_stages_make_the_same_version_with_no_prefect_installed(trained):
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_PREFECT], text=True)
    assert printed.strip() == cli("show", 1)["hash"]


def contender(name, gain, rows_per_second=1000, delivered_rows=0):
    """Its log loss is 0.5 - gain, with a standard error of about 0.003 against another's."""
    noise = np.random.default_rng(list(name.encode())).normal(0, 0.07, 1000)
    judged = Judged(Sample.of(np.zeros(1000), np.zeros(1000)), 0.5 - gain + noise - noise.mean())
    row = SimpleNamespace(name=name, rows_per_second=rows_per_second)
    return calibrating._Calibrated(row, judged, delivered_rows)


@pytest.mark.parametrize(
    ("challenger", "floor", "winner"),
    [
        (contender("new", 0.002), None, "live"),
        (contender("new", 0.02), None, "new"),
        (contender("new", 0.002, delivered_rows=2000), None, "new"),
        (contender("new", -0.002, delivered_rows=2000), None, "live"),
        (contender("new", 0.02, rows_per_second=10), 100, "live"),
        (contender("new", -0.02, rows_per_second=2000), 5000, "new"),
    ],
)
def test_a_challenger_must_be_clearly_better_and_fast_enough(challenger, floor, winner):
    run = SimpleNamespace(settings=Settings(gates={"min_rows_per_second": floor}), report=print)
    assert calibrating._winner(run, [contender("live", 0)], [challenger]).name == winner


@pytest.mark.parametrize("name", ["job%2Fmain", "what?", "a#b c"])
@pytest.mark.parametrize("url", [None, "sqlite:///.quorabust/registry.db"])
def test_a_workspace_stays_inside_a_folder_of_any_name(folder, name, url):
    (folder / name).mkdir()
    with chdir(name):
        Model(registry_url=url).set_label_policy("first")
        DecisionLog(load_settings()).flush()
    assert [path.name for path in folder.iterdir()] == [name]
    assert {"registry.db", "decisions.db"} <= {p.name for p in Path(name, ".quorabust").iterdir()}


def test_a_registry_that_the_first_release_left_outside_its_workspace_is_found(templates):
    shutil.copytree(templates[0] / ".quorabust", "what?/.quorabust")
    for path in Path("what?/.quorabust").glob("registry.db*"):
        path.rename(path.name.replace("registry.db", "what"))
    assert len(Model(home="what?/.quorabust").versions()) == 1


def test_a_relative_store_is_another_one_in_each_folder(folder):
    for name in ("a", "b"):
        Path(name).mkdir()
        with chdir(name):
            assert Workspace(load_settings(store_url="store")).store.location == str(
                folder / name / "store"
            )
