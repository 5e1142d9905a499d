"""Small inputs that ask for vast memory or disk."""

import gzip
import json
import os
import re
import subprocess
import sys
import zipfile

import polars as pl
import pytest

from helpers import serving, snapshot, write

HEADER = ["question1", "question2", "is_duplicate"]
_MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_RELATED = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def workbook(cells, shared=""):
    """`cells` are by address. None stands for the one shared text."""
    rows = "".join(
        f'<c r="{at}" t="s"><v>0</v></c>'
        if text is None
        else f'<c r="{at}" t="inlineStr"><is><t>{text}</t></is></c>'
        for at, text in cells.items()
    )
    parts = {
        "_rels/.rels": f'<Relationships><Relationship Id="r" Type="{_RELATED}/officeDocument" '
        'Target="xl/workbook.xml"/></Relationships>',
        "xl/workbook.xml": f'<workbook xmlns="{_MAIN}" xmlns:r="{_RELATED}"><sheets>'
        '<sheet name="s" sheetId="1" r:id="r"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": f'<Relationships><Relationship Id="r" '
        f'Type="{_RELATED}/worksheet" Target="worksheets/sheet1.xml"/></Relationships>',
        "xl/sharedStrings.xml": f'<sst xmlns="{_MAIN}"><si><t>{shared}</t></si></sst>',
        "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{rows}</sheetData></worksheet>",
    }
    with zipfile.ZipFile("book.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        for name, text in parts.items():
            book.writestr(name, text)
    return "book.xlsx"


def table(rows, first=1, columns="ABC"):
    return {
        f"{column}{number}": text
        for number, row in enumerate([HEADER, *rows], start=first)
        for column, text in zip(columns, row, strict=True)
    }


def repeated(block, times):
    header = gzip.compress(",".join(HEADER).encode() + b"\n")
    return write("rows.csv.gz", header + gzip.compress(block) * times)


def many_labels():
    numbers = pl.int_range(1_000_000, eager=True).cast(pl.String)
    pl.DataFrame({"text": "text " + numbers, "label": "label " + numbers}).write_csv("rows.csv")
    return "rows.csv", "--kind", "intents"


def one_text_in_every_parquet_row():
    text = pl.Series(["long " * 200_000], dtype=pl.Categorical).gather([0] * 5000)
    pl.DataFrame(dict.fromkeys(HEADER, text)).write_parquet("rows.parquet")
    return ["rows.parquet"]


INPUTS = {
    "a stray cell": (
        lambda: [workbook({**table([["a", "b", "1"]]), "CP1048576": "x"})],
        "stray cell",
    ),
    "a repeated shared text": (
        lambda: [workbook(table([[None, None, "1"]] * 3000), "long " * 200_000)],
        "save (it|the table) as",
    ),
    "a packed line of 1 GB": (lambda: [repeated(b"a" * 10**7, 100)], "200 times its size"),
    "20 GB packed": (lambda: [repeated(b"a,b,1\n" * 10**6, 3400)], "200 times its size"),
    "a million labels": (many_labels, "over 10,000 distinct labels"),
    "a repeated Parquet text": (one_text_in_every_parquet_row, "200 times its size"),
    "an endless line": (lambda: [write("rows.csv", "a" * 20_000_000)], "16,000,000 characters"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", INPUTS)
def test_it_is_refused_within_2_gb_and_leaves_nothing(name, folder):
    make, why = INPUTS[name]
    (scratch := folder / "scratch").mkdir()
    words = make()
    capped = ["prlimit", f"--data={2 * 10**9}", sys.executable, "-m", "quorabust", "audit", *words]
    environment = {**os.environ, "TMPDIR": str(scratch)}
    done = subprocess.run(capped, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and re.search(why, done.stderr), done.stderr[-2000:]
    assert words[0] in done.stderr and not [*scratch.iterdir()]


def test_a_table_away_from_the_corner_keeps_its_rows_numbers():
    found = snapshot(workbook(table([["a", "b", "1"], ["c", "d", "0"]], first=4, columns="CDE")))
    assert found.rows["question1"].to_list() == ["a", "c"]
    assert found.origins["line"].to_list() == [5, 6]


@pytest.mark.slow
def test_a_request_of_a_million_parts_is_refused_before_it_is_parsed(live):
    keys = {f"{number:x}": 0 for number in range(1_400_000)}
    lists = {"question1": [[]] * 5_000_000, "question2": ["a"]}
    marks_in_text = {"question1": ['{"a": [1]} \\' * 20] * 500, "question2": ["b"] * 500}
    with serving() as client:
        for body in (keys, lists):
            answer = client.post(
                "/predict",
                content=json.dumps(body, separators=(",", ":")),
                headers={"Content-Type": "application/json"},
            )
            assert answer.status_code == 422 and "keys, lists and objects" in answer.text
        assert client.post("/predict", json=marks_in_text).status_code == 200
