"""Random sequences of commands, checked against a model of staleness that is kept here."""

import shutil
import tempfile
from collections import Counter
from contextlib import ExitStack, chdir
from typing import ClassVar

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from quorabust.kinds.pairs.synthetic import generate_pairs

from helpers import PAIR, cli, release, save, sql

MIXES = {"mostly forum": 0.7, "mostly support": 0.25}
picks = st.integers(0, 20)


def segmented(rows, seed, forum):
    return generate_pairs(rows, seed, segments={"forum": forum, "support": 1 - forum})


class LifeCycle(RuleBasedStateMachine):
    template = None
    stale_attempts: ClassVar[Counter] = Counter()

    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        folder = self.stack.enter_context(tempfile.TemporaryDirectory())
        shutil.copytree(self.template, folder, dirs_exist_ok=True)
        self.stack.enter_context(chdir(folder))
        self.today = {"mix": "mostly forum", "cut": 3.0}
        self.fitted_for = {1: dict(self.today)}
        self.approved, self.live = {1}, 1

    def teardown(self):
        self.stack.close()

    def pick(self, index):
        return sorted(self.fitted_for, reverse=True)[index % len(self.fitted_for)]

    def note(self, result):
        assert result.status in (0, 3), result.stderr
        if result["version"]:
            self.fitted_for.setdefault(result["version"], dict(self.today))

    def went_live(self, result):
        assert result.status in (0, 3), result.stderr
        if result.status == 0:
            self.live = result["live"]
            assert self.fitted_for[self.live] == self.today, "a stale version went live"
            assert self.live in self.approved

    @rule(seed=st.integers(0, 2))
    def run(self, seed):
        self.note(cli("run", "pairs.csv", "--seed", seed, "--candidate", "lexical", status=None))

    @rule(mix=st.sampled_from(sorted(MIXES)))
    def check(self, mix):
        self.today["mix"] = mix
        self.note(cli("check", f"{mix}.csv", status=None))

    @rule(cut=st.sampled_from([2.5, 3.0]))
    def change_policy(self, cut):
        self.today["cut"] = cut
        cli("label-policy", "set", "graded", "--positive-at", cut)

    @rule(index=picks)
    def refit(self, index):
        self.note(cli("recalibrate", "--version", self.pick(index), status=None))

    @rule(index=picks, then_promote=st.booleans())
    def approve(self, index, then_promote):
        if cli("approve", self.pick(index), status=None).status == 0:
            self.approved.add(self.pick(index))
        if then_promote:
            self.promote(index)

    @rule(index=picks)
    def promote(self, index):
        self.went_live(cli("promote", self.pick(index), status=None))

    @rule(index=st.none() | picks)
    def rollback(self, index):
        target = [] if index is None else ["--to", self.pick(index)]
        self.went_live(cli("rollback", *target, status=None))

    @rule(action=st.sampled_from(["promote", "rollback"]))
    def try_a_version_that_has_just_gone_stale(self, action):
        """An approved refit, or the version that it replaced, after one more change of policy."""
        cuts = [2.5, 3.0] if self.today["cut"] == 3.0 else [3.0, 2.5]
        before = self.live
        self.change_policy(cuts[0])
        self.note(refit := cli("recalibrate", status=None))
        if (
            refit["state"] != "awaiting_approval"
            or cli("approve", refit["version"], status=None).status
        ):
            return
        self.approved.add(target := refit["version"])
        if action == "rollback":
            self.went_live(cli("promote", target, status=None))
            target = before
        else:
            self.change_policy(cuts[1])
        if self.fitted_for[target] != self.today:
            self.stale_attempts[action] += 1
            words = ["promote", target] if action == "promote" else ["rollback", "--to", target]
            assert "was calibrated" in cli(*words, status=3)["error"]

    @invariant()
    def one_version_is_live_and_staleness_is_as_modelled(self):
        versions = cli("list")["versions"]
        assert [v["version"] for v in versions if v["state"] == "live"] == [self.live]
        for version in versions:
            assert bool(version["stale"]) == (self.fitted_for[version["version"]] != self.today)
        chain = sql("SELECT previous_id, version_id FROM promotions ORDER BY id")
        assert [previous for previous, _ in chain] == [None, *(now for _, now in chain[:-1])]


@pytest.mark.parametrize(
    "examples", [pytest.param(4, marks=pytest.mark.slow), pytest.param(30, marks=pytest.mark.soak)]
)
def test_no_version_is_ever_promoted_while_stale(folder, examples):
    save(segmented(4000, 0, MIXES["mostly forum"]).drop("is_duplicate"))
    for mix, forum in MIXES.items():
        save(segmented(1000, 1, forum).select(*PAIR, "segment"), f"{mix}.csv")
    cli("label-policy", "set", "graded", "--positive-at", 3)
    cli("run", "pairs.csv")
    release(1)
    LifeCycle.template, LifeCycle.stale_attempts = folder, Counter()
    run_state_machine_as_test(
        LifeCycle, settings=settings(max_examples=examples, stateful_step_count=16)
    )
    assert LifeCycle.stale_attempts.keys() == {"promote", "rollback"}
