"""`quorabust.Model`, as a notebook uses it."""

import asyncio
import inspect
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import quorabust
from quorabust import InputError, Model, Refused
from quorabust.core.steps import Step
from quorabust.kinds.intents.synthetic import generate_intents
from quorabust.kinds.rankings.synthetic import generate_rankings

import services
from helpers import APP, PAIR, cli, pairs, rare_duplicates, save


def as_pandas(rows):
    return pd.DataFrame(rows.to_dict(as_series=False))


def untidy_pairs():
    frame = as_pandas(pairs(300)).assign(
        qid1=np.arange(300.0), segment=pd.Categorical(["a", "b", None] * 100)
    )
    frame["is_duplicate"] = frame["is_duplicate"].astype(bool).astype(object)
    frame["question2"] = frame["question2"].astype(object)
    frame.loc[3, "question1"], frame.loc[4, "question2"], frame.loc[5, "qid1"] = None, 42, np.nan
    frame.loc[6, "is_duplicate"], frame.loc[7, "question1"] = pd.NA, '  "two"\r\nlines, café '
    frame.loc[8] = None
    return frame


def ranked_with_gaps():
    frame = as_pandas(generate_rankings(30)).astype({"bm25": "float32", "grade": "Int64"})
    frame.loc[2, "similarity"] = np.nan
    return frame.set_index("query_id")


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("pairs", untidy_pairs),
        ("intents", lambda: as_pandas(generate_intents(200)).assign(label=np.arange(200) % 7)),
        ("rankings", ranked_with_gaps),
    ],
)
def test_a_frame_has_the_snapshot_of_its_csv(kind, make):
    frame, model = make(), Model(kind=kind)
    before = frame.copy()
    frame.to_csv("rows.csv", index=frame.index.name is not None)
    expected = model.audit("rows.csv")
    for same in (frame, pl.read_csv("rows.csv"), pl.scan_csv("rows.csv"), Path("rows.csv")):
        found = model.audit(same)
        assert (found.snapshot, found.usable_rows) == (expected.snapshot, expected.usable_rows)
    pd.testing.assert_frame_equal(frame, before)


def test_a_polars_frame_may_hold_any_python_object_beside_its_rows():
    rows = pairs(2000).with_columns(pl.Series("own", [object()] * 2000, pl.Object))
    assert Model().run(rows).version == 1


def test_a_frame_trains_the_version_that_its_file_does(trained):
    outcome = Model(home="other").run(as_pandas(pairs()))
    assert outcome.hash == cli("show", 1)["hash"]
    assert outcome.holdout.roc_auc == cli("show", 1)["holdout"]["roc_auc"]
    assert Model().run(pairs()).state == "no_change"


def test_frames_can_be_pinned_and_mixed_with_files():
    rows = pairs(3000)
    model = Model()
    model.run([save(rows[:1000]), rows[1000:2400]], pins={"final_holdout": as_pandas(rows[2400:])})
    assert model.show(1).data.roles["final_holdout"].rows == model.audit(rows[2400:]).usable_rows


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), "<frame>: no column question1"),
        (
            pd.DataFrame([["x", "y", "z", 1]], columns=[*PAIR, "question2", "is_duplicate"]),
            "2 columns",
        ),
        (pd.DataFrame(columns=[*PAIR, "is_duplicate"]), "<frame> has no rows"),
        (pd.DataFrame(), "has no columns"),
        (pd.DataFrame({"question1": ["a", "\ud83d"]}, dtype=object), "row 2: question1 holds half"),
        ({"question1": ["x"]}, "not a dict"),
        (pd.Series(["x"]), "not a Series"),
    ],
)
def test_a_source_that_will_not_do_is_named_before_any_workspace_is_made(source, message):
    with pytest.raises(InputError, match=message):
        Model().run(source)
    assert not Path(".quorabust").exists()


def test_a_bad_cell_is_named_by_its_row():
    frame = as_pandas(pairs(50)).astype({"is_duplicate": object})
    frame.loc[0], frame.loc[9, "is_duplicate"] = None, "maybe"
    with pytest.raises(InputError, match='<frame>, row 10: is_duplicate is "maybe"'):
        Model().run(frame, strict=True)


def test_predict_returns_the_callers_kind_of_frame_with_its_index(live):
    frame = as_pandas(pairs(50, seed=3)).assign(notes=[{"a": 1}] * 50)
    frame.index = pd.Index([7, 7, *range(100, 52, -1)], name="ticket")
    frame.iloc[4, frame.columns.get_loc("question1")] = None
    before, model = frame.copy(), Model()
    frame.drop(columns="notes").to_csv("in.csv", index=False)
    cli("predict", "in.csv", "--out", "out.csv")
    expected = pl.read_csv("out.csv")
    bundle = quorabust.load(model.export(1).files[0])
    for scored in (model.predict(frame), bundle.predict(frame)):
        pd.testing.assert_index_equal(scored.index, frame.index)
        assert [name for name in scored.columns if name != "notes"] == expected.columns
        np.testing.assert_array_equal(scored["prob"], expected["prob"])
        assert scored["error"].iloc[4] == "question1 is blank" and scored["error"].count() == 1
        assert scored["input_is_duplicate"].equals(frame["is_duplicate"])
    pd.testing.assert_frame_equal(frame, before)
    expected = expected.with_columns(pl.col("question1").replace("", None))
    assert model.predict(pl.read_csv("in.csv")).equals(expected)
    assert bundle.predict(pl.scan_csv("in.csv")).collect().equals(expected)
    assert list(model.predict(frame[:0]).columns) == list(scored.columns)
    renamed = frame.rename(columns={"question1": "title"})
    assert model.predict(renamed, columns={"question1": "title"})["prob"].equals(scored["prob"])


def test_predict_follows_promotions(challenger):
    model, rows = Model(), pairs(20, seed=3)
    first = model.predict(rows)["prob"]
    model.approve(2)
    model.promote(2)
    assert not model.predict(rows)["prob"].equals(first)
    assert model.predict(rows, version=np.int64(1))["prob"].equals(first)


def test_a_sheet_goes_out_and_comes_back_as_a_frame(live):
    model, traffic = Model(), as_pandas(rare_duplicates())
    asked = model.check(traffic[PAIR])
    assert (asked.state, asked.outcome, asked.shift.moved) == ("needs_labels", "needs_labels", True)
    assert (asked.next.action, asked.next.needs) == ("recalibrate", ("labels",))
    with pytest.raises(Refused) as refusal:
        model.rollback(1)
    assert refusal.value.next == Step("recalibrate", {"version": 1})
    sheet, truth = model.to_label(), traffic.set_index(PAIR)["is_duplicate"].to_dict()
    for row in sheet.index[:300]:
        sheet.loc[row, "is_duplicate"] = truth[tuple(sheet.loc[row, PAIR])]
    step = model.recalibrate(labels=sheet).next
    while step and not step.needs:
        step = getattr(model, step.action)(**step.arguments).next
    status = model.status()
    assert (status.live, status.stale, status.verified_labels) == (2, [], 300)


def test_a_run_that_made_no_version_approves_none(trained):
    with pytest.raises(InputError, match="this is None"):
        Model().approve(None)


def test_results_are_their_commands_json_and_users_text_stays_text(challenger):
    model = Model()
    model.approve(2, by="<b>me</b>")
    results = {
        ("status",): model.status(),
        ("list",): model.versions(),
        ("show", 2): model.show(2),
        ("diff", 1, 2): model.diff(1, 2),
        ("history",): model.history(),
        ("verify",): model.verify(),
    }
    for words, result in results.items():
        assert json.loads(json.dumps(result.as_json())) == cli(*words).json
        assert "<b>" not in result._repr_html_() and repr(result) == str(result)
    assert "&lt;b&gt;me" in model.show(2)._repr_html_()
    assert str(model.status()).endswith("Next: model.promote(version=2)")
    assert model.versions().to_pandas()["state"].tolist() == [v.state for v in model.versions()]
    assert model.versions()[-1].holdout.roc_auc == model.show(2).holdout.roc_auc


def test_every_command_is_a_method():
    commands = {c.name.replace("-", "_") for c in APP.registered_commands}
    methods = {name for name, _ in inspect.getmembers(Model, inspect.isfunction)}
    assert commands - methods == {"list", "demo", "init", "serve"}


def test_settings_are_read_once_and_keywords_win(monkeypatch, folder):
    Path("quorabust.toml").write_text("seed = 1\n[approvals]\nrequired = 2\n")
    monkeypatch.setenv("QUORABUST_SEED", "2")
    before = dict(os.environ)
    model = Model("a", seed=3, store_url="here", registry_url="sqlite:///r.db")
    assert (model.settings.seed, model.settings.approvals.required) == (3, 2)
    cli("status", "--name", "b", "--home", "elsewhere")
    assert dict(os.environ) == before
    Path("sub").mkdir()
    monkeypatch.setenv("QUORABUST_APPROVALS__REQUIRED", "0")
    with chdir("sub"):
        assert model.run(pairs(2000)).state == "awaiting_approval"
    assert not list(Path("sub").iterdir()) and Path("r.db").exists() and Path("here").is_dir()
    with pytest.raises(InputError, match="did you mean seed"):
        Model(sed=1)


def test_a_deleted_workspace_starts_over(trained):
    model = Model()
    assert len(model.versions()) == 1
    shutil.rmtree(".quorabust")
    assert model.run(pairs(2000)).version == 1 and Model().verify().ok


def test_two_models_run_from_threads_and_inside_an_event_loop(prefect):
    models = [Model("a", home="one", seed=1), Model("b", home="two", approvals={"required": 0})]
    with ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(lambda model: model.run(pairs()), models))
    assert [outcome.state for outcome in outcomes] == ["awaiting_approval", "live"]
    assert [model.show(1).scorer.seed for model in models] == [1, 0]

    async def in_a_notebook():
        return models[1].check(pairs(1000, seed=5).select(PAIR))

    assert asyncio.run(in_a_notebook()).outcome == "unchanged"


def test_a_flow_that_is_handed_a_frame_points_to_the_model(prefect):
    from quorabust.flows.retrain import retrain

    with pytest.raises(InputError, match="Give a frame to"):
        retrain(as_pandas(pairs(50)))


NOTEBOOK = """
import os, signal, psutil, quorabust
from quorabust.kinds.pairs.synthetic import generate_pairs
rows = generate_pairs(2000).drop("grade")
for name in ("a", "b"):
    state = quorabust.Model(name).run(rows).state
    print(state, *(child.pid for child in psutil.Process().children()), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
def test_the_temporary_server_starts_once_avoids_proxies_and_dies_with_its_caller(folder):
    import socket

    import psutil

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.setblocking(False)
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = {
            k: v
            for k, v in os.environ.items()
            if "PREFECT_API" not in k and "proxy" not in k.lower()
        }
        env |= {
            "PREFECT_HOME": str(folder / "prefect"),
            "HTTP_PROXY": address,
            "ALL_PROXY": address,
        }
        done = subprocess.run(
            [sys.executable, "-c", NOTEBOOK], env=env, capture_output=True, text=True, timeout=120
        )
        with pytest.raises(BlockingIOError):
            proxy.accept()
    first, second = (line.split() for line in done.stdout.splitlines())
    assert first == second and first[0] == "awaiting_approval", done.stderr
    (server,) = map(int, first[1:])
    services.wait_until(
        lambda: not psutil.pid_exists(server) or psutil.Process(server).status() == "zombie",
        "the server to stop",
    )


def test_threads_can_create_their_registries_at_once():
    models = [Model(home=f"home-{k}") for k in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(Model.migrate, models))
    assert [model.status().live for model in models] == [None] * 8
