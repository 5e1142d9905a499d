"""What a release wrote must open, whole, in every later one.

Each zip in assets/ holds a workspace, a bundle and the scores that its release gave, all made from
synthetic rows. Add one for each new format; never regenerate an old one.
"""

import zipfile
from pathlib import Path

import polars as pl
import pytest

import quorabust

from helpers import PAIR, ROOT, cli, exported_roles, pairs, questions, save

ASSETS = sorted((ROOT / "tests/assets").glob("*.zip"))


@pytest.mark.parametrize("asset", ASSETS, ids=lambda path: path.stem)
def test_a_released_workspace_and_bundle_still_work(prefect, asset):
    with zipfile.ZipFile(asset) as archive:
        archive.extractall()
    assert cli("verify")["ok"] and (cli("status")["live"], cli("status")["stale"]) == (1, [])
    assert cli("show", 1)["approvals"] and Path(cli("report", 1)["files"][0]).exists()
    for predictor, name in (
        (quorabust.load(), 1),
        (quorabust.load("bundle.zip"), 1),
        (quorabust.load(version=2), 2),
    ):
        expected = pl.read_csv(f"scores-{name}.csv")
        found = predictor.predict(*expected.select(PAIR))
        assert found.probs == pytest.approx(expected["prob"].to_list(), abs=1e-6)
    for name, column in (("intents", "confidence"), ("rankings", "prob")):
        cli("predict", f"scores-{name}.csv", "--name", name, "--version", 1, "--out", "again.csv")
        again = pl.read_csv("again.csv")
        assert again[column].to_list() == pytest.approx(
            again[f"input_{column}"].to_list(), abs=1e-6
        )

    before = exported_roles(1)
    grown = pl.concat([*before.values(), pairs(1000, seed=77)])
    after = exported_roles(
        cli("run", save(grown), "--seed", 9, "--candidate", "lexical", status=None)["version"]
    )
    assert all(questions(before[role]) <= questions(after[role]) for role in before)
