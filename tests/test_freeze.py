import itertools
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quorabust.cli.app import new_app, register
from quorabust.cli.freeze_protocol import freeze_protocol
from quorabust.core.errors import Refused
from quorabust.core.label_policy import declare
from quorabust.core.settings import RoleSettings
from quorabust.data.keys import with_keys
from quorabust.datasets.freeze import Freezer
from quorabust.datasets.judgements import Policies
from quorabust.datasets.ledger import Ledger

from helpers import PAIRS, ROLES, audited, cli, pairs, questions, real_data, save, write

POLICIES = Policies([declare([], "default")])


def freeze(rows, after=None, seed=0, number=None, **options):
    usable = audited(rows if isinstance(rows, Path) else save(rows)).usable
    ledger, number = (after.ledger, number or 2) if after else (Ledger(), 1)
    return Freezer(PAIRS, POLICIES, RoleSettings(), seed, ledger, number, **options).freeze(usable)


def role_by_question(frozen):
    found = [(text, name) for name, rows in frozen.roles.items() for text in questions(rows)]
    assert len(found) == len(dict(found)), "a question is in two roles"
    return dict(found)


def edges(links):
    rows = [(f"q{a}", f"q{b}", (a + b) % 2) for a, b in links]
    return pl.DataFrame(rows, ["question1", "question2", "is_duplicate"], orient="row")


def assert_balanced(frozen):
    summaries = frozen.summaries.values()
    rate = sum(s.positives for s in summaries) / sum(s.rows for s in summaries)
    for summary, share in zip(summaries, (0.7, 0.1, 0.1, 0.1), strict=True):
        assert summary.fraction == pytest.approx(share, abs=0.005)
        assert summary.positives / summary.rows == pytest.approx(rate, abs=0.005)


def test_roles_share_no_question_and_are_balanced():
    frozen = freeze(pairs())
    assert set(role_by_question(frozen)) == questions(pairs())
    assert_balanced(frozen)


def test_roles_of_the_quora_pairs_are_balanced():
    assert_balanced(freeze(real_data("quora.csv")))


def test_the_seed_decides_and_the_row_order_does_not():
    def hashes(rows, seed):
        return [summary.hash for summary in freeze(rows, seed=seed).summaries.values()]

    assert hashes(pairs(), 0) == hashes(pairs().reverse(), 0)
    assert not set(hashes(pairs(), 0)) & set(hashes(pairs(), 1))


def test_the_stored_keys_of_a_text_never_change():
    """Ledgers hold these, so that a change would let trained questions into a holdout."""
    from xxhash import xxh3_64_intdigest

    rows = pl.DataFrame({"question1": ["  Ｗhat's  CAFÉ?"], "question2": ["?!"]})
    keys = with_keys(rows, PAIRS.inputs).row(0, named=True)
    assert keys["left"] == xxh3_64_intdigest("whatscafé".encode())
    assert keys["left_written"] == xxh3_64_intdigest("what's café?".encode())
    assert keys["right"] == xxh3_64_intdigest(b"?!")
    low, high = sorted([keys["left_written"], keys["right_written"]])
    mixed = (low * 0x9E3779B97F4A7C15 % 2**64) ^ high
    assert keys["row"] == (mixed ^ mixed >> 31) * 0xBF58476D1CE4E5B9 % 2**64


def test_the_same_text_under_new_ids_stays_in_one_role():
    first = pairs(1000).with_row_index("qid1").with_columns(qid2=pl.col("qid1") + 10_000)
    copy = first.with_columns(pl.col("qid1", "qid2") + 20_000, pl.col("question2") + " Really")
    assert len(role_by_question(freeze(pl.concat([first, copy])))) == len(
        questions(first) | questions(copy)
    )


def with_hub(share, rows=2000):
    spokes = int(share * rows)
    lone = [(10_000 + 3 * k, 10_001 + 3 * k + k % 2) for k in range(rows - spokes)]
    return edges([(0, k) for k in range(1, spokes + 1)] + lone)


def test_a_giant_component_goes_to_train():
    frozen = freeze(with_hub(0.6))
    assert role_by_question(frozen)["q0"] == "train"
    assert_balanced(frozen)


def test_a_split_that_cannot_be_made_is_refused_with_the_hub():
    with pytest.raises(Refused, match=r"1,900 rows \(95%\).*'q0' \(1,900 rows\)"):
        freeze(with_hub(0.95))


def test_many_equal_components_of_some_size_still_split():
    stars = edges([(100 * star, 100 * star + k) for star in range(300) for k in range(1, 41)])
    assert_balanced(freeze(stars))


@settings(max_examples=25)
@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 60), st.integers(0, 60)), min_size=1),
        min_size=2,
        max_size=4,
    )
)
def test_a_question_keeps_its_role_whatever_arrives_or_leaves(batches):
    frozen, remembered = freeze(edges([(2 * k, 2 * k + 1) for k in range(20)])), {}
    for number, links in enumerate(batches, start=2):
        remembered |= role_by_question(frozen)
        frozen = freeze(edges(links), frozen, seed=number, number=number)
        for text, role in role_by_question(frozen).items():
            assert remembered.get(text, role) == role
        distinct = len({frozenset(link) for link in links})
        assert sum(map(len, frozen.roles.values())) + len(frozen.unused) == distinct


def test_a_row_that_would_join_two_roles_is_set_aside_and_made_up_for():
    first = freeze(pairs())
    trained, held = first.roles["train"]["question2"], first.roles["final_holdout"]["question2"]
    bridges = pl.DataFrame({"question1": trained[:300], "question2": held[:300], "is_duplicate": 1})
    grown = pl.concat([pairs(), bridges], how="vertical_relaxed")
    second = freeze(grown, first)
    assert second.leftovers.joins_two_roles == 300
    assert role_by_question(second) == role_by_question(first)
    rows = second.roles["calibration"]
    before, after = rows["positive"].mean(), np.average(rows["positive"], weights=rows["weight"])
    assert abs(after - grown["is_duplicate"].mean()) < abs(before - grown["is_duplicate"].mean())


def test_an_id_that_later_joins_two_roles_takes_both_rows_out():
    rows = pairs(1000).with_row_index("qid2").with_columns(qid1=None)
    first = freeze(rows)
    a, b = (first.roles[role]["question2"][0] for role in ("train", "final_holdout"))
    same_id = pl.when(pl.col("question2").is_in([a, b])).then(99_999).otherwise("qid2")
    second = freeze(rows.with_columns(qid2=same_id), first)
    assert set(second.unused["question2"]) == {a, b}
    assert role_by_question(freeze(rows, second, number=3)) == role_by_question(first)


def test_a_spent_holdout_gathers_a_successor_and_then_retires_into_train():
    first = freeze(pairs())
    old = questions(first.roles["final_holdout"])
    more = pl.concat([pairs(), pairs(5000, seed=1)])
    second = freeze(more, first, holdout_spent=True)
    assert questions(second.roles["final_holdout"]) >= old
    assert second.leftovers.successor_rows == pytest.approx(500, abs=10)
    assert not second.holdout_retired
    third = freeze(pl.concat([more, pairs(16_000, seed=2)]), second, number=3, holdout_spent=True)
    assert third.holdout_retired and len(third.roles["final_holdout"]) >= 2000
    assert old <= questions(third.roles["train"])
    assert not questions(third.roles["final_holdout"]) & set(role_by_question(second))


def protocol(*words, **options):
    app = new_app("")
    register(app, freeze_protocol)
    outputs = ["--out-dir", "roles", "--audit-out", "audit.json", "--split-out", "split.json"]
    return cli(*outputs, *words, app=app, **options)


def test_the_freeze_protocol_writes_four_roles_and_overwrites_nothing():
    fractions = ["--tuning-fraction", 0.2, "--calibration-fraction", 0.1]
    protocol("--csv", save(pairs()), "--seed", 42, *fractions, "--final-holdout-fraction", 0.1)
    roles = [pl.read_csv(f"roles/{role}.csv") for role in ROLES]
    assert [len(rows) for rows in roles] == pytest.approx([2400, 800, 400, 400], abs=5)
    assert sorted(pl.concat(roles).rows()) == sorted(pairs().rows())
    assert not any(questions(a) & questions(b) for a, b in itertools.combinations(roles, 2))
    assert json.loads(Path("split.json").read_text())["roles"]["train"]["rows"] == len(roles[0])
    assert json.loads(Path("audit.json").read_text())["rows"] == 4000
    assert "not overwritten" in protocol("--csv", "pairs.csv", status=1).stderr


def test_the_freeze_protocol_is_strict_about_blank_text():
    write("a.csv", pairs().write_csv() + ",b,1\n")
    assert "line 4,002: question1 is blank" in protocol("--csv", "a.csv", status=1).stderr
    assert not Path("roles").exists()
