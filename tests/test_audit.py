import polars as pl
import pytest

from quorabust.data.graph import QuestionGraph

from helpers import audited, cli, pairs, save, write

MESSY = """qid1,qid2,question1,question2,is_duplicate
1,2,A?,B?,1
2,1,B?,A?,0
3,4,C?,D?,1
3,4,c?,  D?,1
4,3,D?,C?,1
5,6, ,E?,0
7,8,F?,G?,maybe
9,10,H?,I?,0
9,11,H too?,J?,0
12,13,I?,K?,1
"""


def lines_by_check(report):
    return {f.check: sorted(place.line for place in f.places) for f in report.findings}


def test_every_finding_carries_its_lines():
    report = audited(write("a.csv", MESSY)).report
    assert lines_by_check(report) == {
        "contradiction": [2, 3],
        "repeat": [5],
        "reversed_repeat": [6],
        "blank_text": [7],
        "bad_label": [8],
        "id_with_two_texts": [9, 10],
        "text_with_two_ids": [9, 11],
    }
    assert (report.usable_rows, report.unusable_rows, report.repeated_rows) == (4, 4, 2)
    assert report.label_counts == {"0": 2, "1": 2}
    assert report.largest_components == [3, 1]


def test_rows_that_are_set_aside_are_kept_for_inspection():
    result = cli("audit", write("a.csv", MESSY), "--set-aside", "out.csv", status=1, text=True)
    assert 'a.csv, line 8: is_duplicate is "maybe"; expected 0 or 1.' in result.stdout
    assert pl.read_csv("out.csv")["line"].to_list() == [2, 3, 5, 6, 7, 8]


def test_a_few_unusable_rows_pass_unless_strict():
    blank = pl.DataFrame({"question1": [""], "question2": ["b"], "is_duplicate": [0]})
    save(pl.concat([pairs(200), blank]))
    assert cli("audit", "pairs.csv")["unusable_rows"] == 1
    assert "strict" in cli("audit", "pairs.csv", "--strict", status=1)["error"]


def test_a_huge_text_is_set_aside():
    content = f"question1,question2,is_duplicate\n{'word ' * 100_000},b,1\nc,d,0\n"
    assert lines_by_check(audited(write("a.csv", content)).report) == {"long_text": [2]}


def components(*names):
    return len(set(QuestionGraph.of(audited(*names).usable).row_components()))


HEADER = "qid1,qid2,question1,question2,is_duplicate\n"


@pytest.mark.parametrize("retyped", ["1200.0", "1.2E+03", '"1,200"', "１２００"])
def test_a_retyped_id_is_one_question(retyped):
    assert components(write("a.csv", HEADER + f"{retyped},1,a,b,1\n2,1200,c,d,0\n")) == 1


def test_an_id_holds_within_one_file_only():
    assert (
        components(write("a.csv", HEADER + "12,1,a,b,1\n"), write("b.csv", HEADER + "12,2,c,d,0\n"))
        == 2
    )


def test_missing_ids_join_nothing():
    assert (
        components(
            write("a.csv", HEADER + ",NULL,a,b,1\n,NULL,c,d,0\n#N/A,1,e,f,1\n#N/A,2,g,h,1\n")
        )
        == 4
    )


def test_an_id_on_a_dropped_repeat_still_links():
    assert components(write("a.csv", HEADER + "1,2,a,b,1\n3,2,a,b,1\n3,4,c,d,0\n")) == 1


def test_case_and_punctuation_make_no_new_question_but_may_make_a_new_row():
    write("a.csv", HEADER + "1,2,What is C++?,b,1\n3,4,what is c#,b2,0\n5,2,What is C#?,b,0\n")
    assert components("a.csv") == 1
    assert audited("a.csv").report.usable_rows == 3
