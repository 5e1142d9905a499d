import csv
import gzip
import io
import json
import sqlite3
from contextlib import closing

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quorabust.core.errors import InputError
from quorabust.data import reader

from helpers import PAIR, cli, snapshot, write

HEADER = ["qid1", "qid2", "question1", "question2", "is_duplicate"]
ROWS = [
    [1, 2, "Is the café open, or not?", 'What does "naïve" mean?', 0],
    [3, 4, "Two\nlines; one question", "How much is €5?", 1],
    [5, 6, "n/a", "null", 1],
    [7, 8, "None", "NaN", 0],
    [9, 10, "12", "=1+1", 0],
]


def table(header=HEADER, rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return text.getvalue()


def frame():
    return pl.DataFrame(ROWS, HEADER, orient="row")


def saved_by(method):
    buffer = io.BytesIO()
    getattr(frame(), method)(buffer)
    return buffer.getvalue()


def relabelled(no, yes):
    return table(rows=[[*row[:4], yes if row[4] else no] for row in ROWS], delimiter=";")


VARIANTS = {
    "bom.csv": lambda: table().encode("utf-8-sig"),
    "utf16.txt": lambda: table(delimiter="\t").encode("utf-16"),
    "windows.csv": lambda: table().encode("cp1252"),
    "crlf.csv": lambda: table().replace("\n", "\r\n"),
    "tabs.tsv": lambda: table(delimiter="\t"),
    "quoted.csv": lambda: table(quoting=csv.QUOTE_ALL),
    "header.csv": lambda: table([" QID1", "Qid2", "Question 1", "QUESTION2 ", "Is Duplicate"]),
    "columns.csv": lambda: table([*HEADER[::-1], "note"], [[*row[::-1], "x"] for row in ROWS]),
    "reversed.csv": lambda: table(rows=ROWS[::-1]),
    "empty-rows.csv": lambda: table(rows=[[], ROWS[0], [""] * 5, *ROWS[1:], []]),
    "padded.csv": lambda: table([*HEADER, "", ""], [[*row, ""] for row in ROWS]),
    "title.csv": lambda: "Export of pairs, March\n\n" + table(),
    "float-ids.csv": lambda: table(rows=[[f"{row[0]}.0", *row[1:]] for row in ROWS]),
    "floats.csv": lambda: relabelled("0.0", "1.0"),
    "commas.csv": lambda: relabelled("0,0", "1,0"),
    "booleans.csv": lambda: relabelled("FALSE", "TRUE"),
    "words.csv": lambda: relabelled("no", "Yes"),
    "packed.csv.gz": lambda: gzip.compress(table().encode()),
    "lines.jsonl": lambda: "".join(json.dumps(row) + "\n" for row in frame().to_dicts()),
    "table.parquet": lambda: saved_by("write_parquet"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it_has_the_clean_files_hash(name):
    assert (
        snapshot(write(name, VARIANTS[name]())).digest == snapshot(write("a.csv", table())).digest
    )


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030", "utf-16"])
def test_chinese_text_is_read_in_its_usual_encodings(encoding):
    rows = [
        [k, -k, f"第{k}个问题是怎么解决的？", "请问这个问题应该怎么办", 1] for k in range(1, 200)
    ]
    found = snapshot(write("a.csv", table(rows=rows).encode(encoding))).rows
    assert set(found["question1"]) == {row[2] for row in rows}


def test_a_workbook_has_the_clean_files_hash():
    import xlsxwriter

    with xlsxwriter.Workbook("a.xlsx", {"strings_to_formulas": False}) as book:
        book.add_worksheet("Notes").write(0, 0, "Read me")
        sheet = book.add_worksheet("Pairs")
        for number, row in enumerate([["A title"], HEADER, *ROWS]):
            sheet.write_row(number, 0, [12 if cell == "12" else cell for cell in row])
    assert snapshot("a.xlsx").digest == snapshot(write("a.csv", table())).digest


def test_any_change_of_content_changes_the_hash():
    changed = [
        [*ROWS[0][:k], value, *ROWS[0][k + 1 :]] for k, value in enumerate([9, 9, "a", "b", 1])
    ]
    tables = [table(), *(table(rows=[row, *ROWS[1:]]) for row in changed)]
    assert len({snapshot(write("a.csv", text)).digest for text in tables}) == len(tables)


def test_text_that_looks_missing_stays_text():
    rows = snapshot(write("a.csv", table())).rows
    assert {"n/a", "null", "None", "NaN"} <= {*rows["question1"], *rows["question2"]}


TSV = "question1\tquestion2\tis_duplicate\n"
CSV = "question1,question2,is_duplicate\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TSV + '"Why\tb\t1\nA 5" nail\td\t0\ne\tf\t1\n', "line 2: a quote opens"),
        (TSV + '"Why\tb\t1\nIs it 5"\td\t0\ne\tf\t1\n', "line 2: a quote opens"),
        (CSV + '"Why,b,1\nIs it 5",d,0\n', "line 2: a quote opens"),
        (CSV + 'a,b,1\nc,"d,0\n', "line 3: a quote opens"),
        ("id,qid1,qid2," + CSV + "1,2,3\n", "line 2: 3 fields under a header of 6"),
        (CSV + '"a\nb",c,1\nd,e,f,0\n', "line 4: 4 fields under a header of 3"),
        ("sentence1,sentence2,label\na,b,1\n", "--column question1=sentence1"),
        ("a question,another,1\n", "--column question1=1"),
        ("question1,Question 1,question2,is_duplicate\na,b,c,1\n", "2 columns are named question1"),
        ("just some words\nand more\n", "line 1"),
        (CSV, "has no rows"),
        ("", "has no rows"),
        (
            (CSV + "é,ü,1\n" * 400).encode() + b"\xff,b,1\n",
            "line 402: bytes that are not utf-8",
        ),
    ],
)
def test_a_broken_file_is_refused_with_its_line_and_cause(content, message):
    with pytest.raises(InputError) as error:
        snapshot(write("a.csv", content))
    assert str(error.value).startswith("a.csv") and message in str(error.value)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"question1": "a"}\n{"question1": \n', "line 2: expected one JSON object"),
        ("a.jsonl", '{"question1": "\\ud800"}\n', "line 1: half of a"),
        ("a.parquet", "not parquet", "can't be read as Parquet"),
        ("a.xlsx", "not a workbook", "can't be read as a workbook"),
        ("a.csv.gz", gzip.compress(table().encode())[:-20], "not a whole gzip"),
    ],
)
def test_a_broken_file_of_another_format_is_refused(name, content, message):
    assert message in cli("audit", write(name, content), status=1).stderr


def test_a_file_that_never_quotes_can_say_so():
    content = TSV + '"Why\tb\t1\nA 5" nail\td\t0\ne\tf\t1\n'
    rows = snapshot(write("a.tsv", content), quotes=False).rows
    assert rows["question1"].to_list() == ['"Why', 'A 5" nail', "e"]


def test_other_names_and_no_header_work_through_a_mapping():
    clean = snapshot(write("a.csv", CSV + "a,b,1\nc,d,0\n")).digest
    names = {"question1": "s1", "question2": "s2", "is_duplicate": "y"}
    assert snapshot(write("b.csv", "y,s1,s2\n1,a,b\n0,c,d\n"), columns=names).digest == clean
    numbers = {"question1": 2, "question2": 3, "is_duplicate": 1}
    assert snapshot(write("c.csv", "1,a,b\n0,c,d\n"), columns=numbers).digest == clean


def test_line_breaks_in_fields_survive_every_block_boundary():
    count = reader.BATCH_ROWS + 50
    content = CSV + "".join(f'"one {k}\r\ntwo",b{k},1\r\n' for k in range(count))
    result = snapshot(write("a.csv", content))
    assert set(result.rows["question1"]) == {f"one {k}\ntwo" for k in range(count)}
    assert sorted(result.origins["line"]) == list(range(2, 2 * count + 2, 2))


texts = st.text("ab ,;\t\"'\n\\é猫|", min_size=1, max_size=12).map(lambda text: f"x{text}x")


@settings(max_examples=60)
@given(st.lists(st.tuples(texts, texts, st.integers(0, 1)), min_size=1), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_saves_is_read_back_or_refused(rows, delimiter):
    write("a.csv", table([*PAIR, "is_duplicate"], rows, delimiter=delimiter))
    try:
        found = snapshot("a.csv").rows.select(*PAIR, "label").rows()
    except InputError as error:
        assert "look like whole rows" in str(error)
    else:
        assert sorted(found) == sorted(rows)


def test_globs_files_and_standard_input_agree():
    write("part-1.csv", CSV + "a,b,1\n")
    write("part-2.tsv", TSV + "c\td\t0\n")
    whole = cli("audit", "-", stdin=CSV + "c,d,0\na,b,1\n")["snapshot"]
    assert snapshot("part-*").digest == snapshot("part-2.tsv", "part-1.csv").digest == whole


def test_a_sql_query_is_a_source_and_changes_nothing():
    with closing(sqlite3.connect("data.db")) as db, db:
        db.execute(f"CREATE TABLE pairs ({', '.join(HEADER)})")
        db.executemany("INSERT INTO pairs VALUES (?, ?, ?, ?, ?)", ROWS)
    section = '[sql.{}]\nurl = "sqlite:///data.db"\nquery = "{}"\n'
    select = "SELECT * FROM pairs WHERE question1 NOT LIKE '%:x%'"
    write(
        "quorabust.toml", section.format("all", select) + section.format("bad", "DROP TABLE pairs")
    )
    assert "readonly" in cli("audit", "sql:bad", status=1).stderr
    assert snapshot("sql:all").digest == snapshot(write("a.csv", table())).digest


def test_an_s3_prefix_is_listed_past_its_first_page(s3):
    from quorabust.store.s3 import S3Store

    store = S3Store(s3)
    for number in range(1001):
        store.write(f"rows/_{number:04}.crc", b"bookkeeping")
    store.write("rows/a.csv", (CSV + "a,b,1\n").encode())
    store.write("rows/b.csv.gz", gzip.compress((CSV + "c,d,0\n").encode()))
    store.write("rows-old/c.csv", (CSV + "e,f,0\n").encode())
    assert snapshot(f"{s3}/rows").rows["question1"].to_list() == ["a", "c"]
    assert len(snapshot(f"{s3}/rows/a.csv").rows) == 1
    assert "no such object" in cli("audit", f"{s3}/nothing", status=1).stderr
