"""What a flow may read and replace, and that our scores never pass for labels."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from quorabust.core.errors import InputError
from quorabust.flows.release import batch_score
from quorabust.flows.retrain import retrain
from quorabust.store.s3 import S3Store
from quorabust.tasks import fan_out, lifecycle

from helpers import cli, pairs, traffic, write


@pytest.fixture
def deployed(monkeypatch):
    for module in (fan_out, lifecycle):
        monkeypatch.setattr(module, "is_deployed", lambda: True)
    monkeypatch.setattr(lifecycle, "compare_notes", lambda *_, **__: None)


def test_a_flow_replaces_only_its_own_unedited_output(live, s3):
    source, labels = traffic(pairs(200, seed=1)), Path("pairs.csv").read_bytes()
    S3Store(s3).write("pairs.csv", labels)
    for out in ("out.csv", "out.parquet", f"{s3}/out.csv") * 2:
        assert batch_score([source], out).rows == 200
    write("out.csv", Path("out.csv").read_text().replace(",0,", ",1,", 1) + "checked")
    for out in ("pairs.csv", f"{s3}/pairs.csv", "out.csv"):
        with pytest.raises(InputError, match="not overwritten"):
            batch_score([source], out)
    assert "holds labelled rows" in cli("predict", source, "--out", "pairs.csv", status=1)["error"]
    assert Path("pairs.csv").read_bytes() == labels == S3Store(s3).read("pairs.csv")


@pytest.mark.parametrize("out", ["scored.csv", "scored.parquet"])
def test_scores_are_labels_only_if_a_column_is_named(live, out):
    cli("predict", traffic(pairs(1000, seed=1)), "--out", out)
    for words in (["run", "pairs.csv", out], ["recalibrate", "--labels", out], ["audit", out]):
        assert "own decisions" in cli(*words, status=1)["error"]
    assert cli("audit", out, "--column", "is_duplicate=is_duplicate")["rows"] == 1000
    cli("check", out, status=None)
    assert not cli("delivery", "list")["deliveries"] and not cli("status")["verified_labels"]


def test_a_deployed_run_stays_within_its_roots(live, deployed, tmp_path_factory, monkeypatch):
    outside = tmp_path_factory.mktemp("outside")
    shutil.copy("pairs.csv", outside)
    Path("link.csv").symlink_to(outside / "pairs.csv")
    for name in (outside / "pairs.csv", f"../{outside.name}/pairs.csv", "link.csv", "l*k.csv"):
        assert "worker.source_roots" in cli("run", name, status=1)["error"]
        with pytest.raises(InputError, match=r"worker\.source_roots"):
            batch_score([str(name)], "out.csv")
    for out in (outside / "out.csv", "link.csv", "s3://elsewhere/out.csv"):
        with pytest.raises(InputError, match=r"worker\.output_roots"):
            batch_score(["pairs.csv"], str(out))
    with pytest.raises(InputError, match="in the artifact store"):
        batch_score(["pairs.csv"], ".quorabust/store/sha256/out.csv")
    write("quorabust.toml", f'[worker]\nsource_roots = ["{outside}"]\n')
    assert batch_score(["link.csv"], "out.csv").rows == 4000


@pytest.mark.parametrize(
    "content", ["TOKEN=hunter2\n", "user,hunter2\na,b\n", "hunter2 qid:1 x\n", '{"hunter2": 1}\n']
)
def test_a_worker_quotes_no_file_that_is_not_data(live, deployed, content):
    for name in ("notes.txt", "notes.json"):
        for flow in (retrain, lambda sources: batch_score(sources, "out.csv")):
            with pytest.raises(InputError, match=name) as error:
                flow([write(name, content)])
            assert "hunter2" not in str(error.value) + cli("status").stdout


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["=1+1"])])
def test_no_type_of_parquet_text_becomes_a_formula(live, dtype):
    pairs(5).with_columns(note=pl.lit("=1+1", dtype)).write_parquet("in.parquet")
    cli("predict", "in.parquet", "--out", "out.csv")
    assert set(pl.read_csv("out.csv")["note"]) == {"'=1+1"}
