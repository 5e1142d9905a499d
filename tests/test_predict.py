import csv
import subprocess
import sys
import zipfile
from pathlib import Path

import polars as pl
import pytest

import quorabust
from quorabust.core.errors import InputError, IntegrityError

from helpers import PAIR, cli, pairs, save, write

pytestmark = pytest.mark.usefixtures("live")


def test_rows_and_columns_come_out_in_order_with_the_same_scores_as_python():
    rows = pairs(25_000, seed=1).with_row_index("prob").with_columns(code=pl.lit("007"))
    cli("predict", save(rows, "in.csv"), "--out", "out.csv")
    out = pl.read_csv("out.csv", schema_overrides={"code": pl.String})
    assert out.columns == [
        "input_prob",
        *PAIR,
        "input_is_duplicate",
        "code",
        "raw_prob",
        "prob",
        "is_duplicate",
        "error",
    ]
    assert out[:, :5].rows() == rows.rows()
    served = quorabust.load().predict(rows["question2"], rows["question1"])
    assert out["prob"].to_list() == served.probs
    assert out["is_duplicate"].to_list() == served.is_duplicate
    assert min(served.probs) > 0 and max(served.probs) < 1


def test_parquet_keeps_its_types():
    rows = pairs(50).with_columns(tags=pl.lit(["a"]), when=pl.date(2020, 1, 2))
    rows.write_parquet("in.parquet")
    cli("predict", "in.parquet", "--out", "out.parquet")
    assert (
        pl.read_parquet("out.parquet")
        .select(*PAIR, "tags", "when")
        .equals(rows.drop("is_duplicate"))
    )
    assert "nested column tags" in cli("predict", "in.parquet", "--out", "out.csv", status=1).stderr


def test_a_row_that_cannot_be_scored_is_marked_and_kept():
    result = cli(
        "predict", write("in.csv", "question1,question2\na,b\n ,c\nd,e\n"), "--out", "out.csv"
    )
    assert result["first_unscored"] == "in.csv, line 3: question1 is blank"
    out = pl.read_csv("out.csv")
    assert (
        out["prob"].is_null().to_list()
        == out["error"].is_not_null().to_list()
        == [False, True, False]
    )
    assert (
        cli("predict", write("in.csv", "question1,question2\n ,c\n"), "--out", "out.csv")[
            "unscored"
        ]
        == 1
    )


def test_a_formula_stays_text_and_reads_back_as_the_same_question():
    write("in.csv", "question1,question2,=note,^q.*$\n=1+1,@home now,-5,+x\n")
    cli("predict", "in.csv", "--out", "out.csv")
    header, row = csv.reader(Path("out.csv").read_text().splitlines())
    assert (header[2:4], row[:4]) == (["'=note", "^q.*$"], ["'=1+1", "'@home now", "-5", "'+x"])
    plain = write("plain.csv", f"question1,question2,is_duplicate\n=1+1,@home now,{row[6]}\n")
    judged = ("--column", "is_duplicate=is_duplicate")
    assert cli("audit", "out.csv", *judged)["snapshot"] == cli("audit", plain)["snapshot"]


def test_an_error_late_in_the_input_leaves_the_old_output_whole():
    write("out.csv", "old")
    write("in.csv", pairs(25_000, seed=1).write_csv() + "short\n")
    assert "line 25,002" in cli("predict", "in.csv", "--out", "out.csv", status=1).stderr
    assert Path("out.csv").read_text() == "old"
    assert "also the input" in cli("predict", "pairs.csv", "--out", "./pairs.csv", status=1).stderr


def test_a_probability_equal_to_the_threshold_is_positive():
    first = quorabust.load().predict(*pairs().row(0)[:2])
    cli(
        "predict",
        save(pairs().head(1), "in.csv"),
        "--out",
        "out.csv",
        "--threshold",
        repr(first.probs[0]),
    )
    assert pl.read_csv("out.csv")["is_duplicate"].to_list() == [1]
    assert first.decision_threshold == cli("show", 1)["holdout"]["threshold"]
    cli("predict", "in.csv", "--out", "out.csv", "--threshold", "nan", status=1)


@pytest.mark.parametrize(
    "arguments", [(["a", "b"], ["c"]), (["a"], [None]), (["a"], [3]), ("a", " ")]
)
def test_python_refuses_what_it_cannot_score(arguments):
    with pytest.raises(InputError, match="question"):
        quorabust.load().predict(*arguments)


def test_a_bundle_scores_alike_with_no_registry_and_no_prefect():
    expected = quorabust.load().predict("How do I reset it?", "How can I restore it?").probs
    cli("export", 1, "--bundle", "model.zip")
    cli("export", 1, "--bundle", "model.zip", status=1)
    Path(".quorabust").rename("gone")
    program = (
        "import sys, quorabust\n"
        "p = quorabust.load('model.zip').predict('How do I reset it?', 'How can I restore it?')\n"
        "print(p.probs, p.version, p.stale, {'prefect', 'sqlalchemy'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output == f"{expected} 1 None set()\n"
    assert cli("predict", "pairs.csv", "--bundle", "model.zip", "--out", "out.csv")["rows"] == 4000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda members: members.update({"../outside": b"x"}), "no bundle does"),
        (
            lambda members: members.update({f"sha256/00/{'0' * 64}": bytes(80 << 20)}),
            "would unpack",
        ),
        (
            lambda members: members.update({max(members): members[max(members)] + b" "}),
            "doesn't match",
        ),
        (lambda members: members.pop(max(members)), "is missing"),
        (lambda members: members.pop("bundle.json"), "no bundle.json"),
    ],
)
def test_a_tampered_bundle_is_refused_before_use(change, message):
    cli("export", 1, "--bundle", "good.zip")
    with zipfile.ZipFile("good.zip") as good:
        members = {name: good.read(name) for name in good.namelist()}
    change(members)
    with zipfile.ZipFile("bad.zip", "w", zipfile.ZIP_DEFLATED) as bad:
        for name, data in members.items():
            bad.writestr(name, data)
    with pytest.raises(IntegrityError, match=message):
        quorabust.load("bad.zip")
