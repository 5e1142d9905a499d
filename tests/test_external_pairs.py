from pathlib import Path

import numpy as np
import polars as pl
import pytest

import quorabust
from quorabust.core.errors import InputError
from quorabust.registry.leases import Lease

from helpers import cli, filled, pairs, rare_duplicates, release, save, sheet, sql, traffic, write


def overconfident(noise):
    margin = pairs()["is_duplicate"].to_numpy() - 0.5
    margin = margin + noise * np.random.default_rng(0).normal(size=len(margin))
    return pairs().with_columns(theirs=1 / (1 + np.exp(-8 * margin)))


def test_a_new_external_version_takes_labels_on_traffic_that_it_has_scored():
    def scored(rows, noise):
        jitter = np.random.default_rng(0).normal(size=len(rows))
        return rows.with_columns(score=rows["is_duplicate"] + noise * jitter)

    cli("run", save(scored(pairs(), 0.7)), "--external-version", "1")
    release(1)
    cli("check", save(scored(rare_duplicates(), 0.7), "t.csv"))
    release(2)
    asked = cli("run", save(scored(pairs(), 0.4)), "--external-version", "2", status=3)
    assert (asked["state"], asked["next"]) == ("needs_labels", "quorabust check TRAFFIC")
    world = scored(rare_duplicates(seed=2), 0.4)
    cli("check", traffic(world))
    labels = save(filled(sheet(), world), "labels.csv")
    assert cli("recalibrate", "--labels", labels, status=3)["next"] == "quorabust run SOURCE"
    assert cli("run", "pairs.csv")["verified_labels"] == 400


def test_an_external_model_is_calibrated_bound_and_gated():
    write("quorabust.toml", 'label_sampling = "At random"\n[input.columns]\nscore = "theirs"\n')
    source = save(overconfident(0.7))
    assert "--external-version" in cli("run", source, "--candidate", "external", status=1).stderr
    result = cli("run", source, "--external-version", "2027.1")
    assert result["candidate"] == "external" and result["holdout"]["ece"] < 0.07
    release(1)

    answer = quorabust.load().predict("a", ["b", "c"], features={"score": [0.9, 0.1]})
    assert (
        answer.raw_probs == pytest.approx([0.9, 0.1])
        and 0.1 < answer.probs[1] < answer.probs[0] < 0.9
    )
    with pytest.raises(InputError, match="reads score"):
        quorabust.load().predict("a", "b")
    rows = overconfident(0.7).head(2).with_columns(theirs=pl.Series(["0.5", "high"]))
    assert (
        'line 3: score is "high"'
        in cli("predict", save(rows, "new.csv"), "--out", "o.csv")["first_unscored"]
    )
    cli("report", 1)
    assert "At random" in Path("default-1.card.md").read_text()

    worse = cli("run", save(overconfident(1.5)), "--external-version", "2027.2", status=3)
    assert "no_worse_than_live" in worse["message"] and cli("status")["stale"] == ["scorer"]


def test_a_refit_that_waited_behind_a_new_external_version_cannot_revive_the_old(monkeypatch):
    def scored(noise):
        return save(overconfident(noise).rename({"theirs": "score"}))

    cli("run", scored(0.7), "--external-version", "v1")
    release(1)
    turn = Lease.acquire

    def after_another_run(*arguments, **named):
        monkeypatch.setattr(Lease, "acquire", turn)
        quorabust.Model().run(scored(0.4), external_version="v2")
        return turn(*arguments, **named)

    monkeypatch.setattr(Lease, "acquire", after_another_run)
    assert 'the current one is "v2"' in cli("recalibrate", "--version", 1, status=3)["error"]
    assert sql("SELECT external_version FROM splits") == [("v1",), ("v2",)]
    cli("rollback", "--to", 1, status=3)
