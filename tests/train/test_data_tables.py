"""Tables as spreadsheets save them, and as they damage them."""

import csv
import io
import random

import pytest

from tests.train.reading import read_traces
from train.data.tables import table_rows
from train.errors import RunError

HEADER = "question,answer,response\n"
BODY = 'One?,1,"It is\n1."\nTwo?,2,It is 2.\n'  # lines 2 to 4


def read(text, folder, name="sheet.csv"):
    (folder / name).write_bytes(text.encode())
    return [(row["question"], row["gold"], row["response"]) for row in read_traces(folder / name)]


@pytest.mark.parametrize(
    "text",
    [
        "\n" + HEADER + BODY,
        "Problems\n" + HEADER + BODY,
        "Sums, week 3, draft\nExported,today,\n,,\n" + HEADER + BODY,
        "\ufeffsep=;\r\n" + (HEADER + BODY).replace(",", ";"),
        (HEADER + BODY).replace("\n", "\r").replace("is\r", "is\n"),
        HEADER + BODY + "Total,3,\n",
        HEADER + BODY + ",,\nAverage:,1.5\n",
        HEADER + BODY.replace("Two?", HEADER + "Two?"),
    ],
)
def test_what_surrounds_the_table_is_left_out(text, tmp_path):
    assert read(text, tmp_path) == [("One?", "1", "It is\n1."), ("Two?", "2", "It is 2.")]


def test_a_header_of_unusual_names_is_found_under_a_title():
    rows, _ = table_rows("sheet", ["Aufgaben;\n", "Frage;Lösung\n", "Eins?;1\n"])
    assert rows == [("line 3", {"Frage": "Eins?", "Lösung": "1"})]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        *((f"Half?,{cell},r", "failed formula or a missing value") for cell in ("#DIV/0!", "#NAME?", "#N/A", "NaN")),
        *((f"Half?,{cell},r", "made a date") for cell in ("2-Jan", "Jan-02", "02. Jan", "1/2/2025", "3:15:00 AM")),
        *((f"Loss?,{cell},r", "may be negative") for cell in ("(4)", "4-")),
        ("#REF!,1,r", "the question is #REF!"),
        ("Half?,1,#VALUE!", "the response is #VALUE!"),
        ("Many?,1.23457E+11,r", "rounded"),
        ("Sum?,=SUM(A1:A2),r", "is a formula"),
        ("One, two?,1,r", "has 4 cells and the header has 3"),
        ('"Go" she said,1,r', "does not close it"),
        ('"Go,1,r\nq,2,r', "does not close it"),
    ],
)
def test_damage_is_refused_with_the_line_that_an_editor_shows(row, cause, tmp_path):
    with pytest.raises(RunError, match=f"line 6.*{cause}"):
        read(f"Title\n{HEADER}{BODY}{row}\n", tmp_path)


@pytest.mark.parametrize("separator", "\t,")
def test_a_stray_quote_does_not_merge_rows(separator, tmp_path):
    rows = ["question\tanswer\tresponse", "q\t1\tr", '"Hi\t2\tr', "q\t3\tr", "q\t4\tr", 'It is 5"\t5\tr']
    with pytest.raises(RunError, match="line 3: a stray quote joins the rows up to line 6"):
        read("\n".join(rows).replace("\t", separator), tmp_path, "sheet.tsv")


def test_a_date_is_a_fair_answer_to_a_question_about_one(tmp_path):
    assert read(HEADER + "What is the date tomorrow?,01/02/2025,r\n", tmp_path)[0][1] == "01/02/2025"


def test_a_table_with_no_header_is_told_so(tmp_path):
    with pytest.raises(RunError, match="no header"):
        read("Which of these four animals is known to bark?,cat,dog,eel,hen,B\nAnd which lays?,a,b,c,d,D\n", tmp_path)


@pytest.mark.parametrize("separator", ",;\t|")
def test_any_prose_that_a_csv_writer_saves_is_read_back(separator):
    rng = random.Random(0)
    pieces = ["word", " ", ", ", "; ", '"', "\n", "\n\n", "é", "1,000", "'"]
    cells = [["x" + "".join(rng.choices(pieces, k=rng.randint(0, 12))) for _ in range(3)] for _ in range(300)]
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=separator).writerows([["question", "answer", "response"], *cells])
    text.seek(0)
    rows, found = table_rows("sheet", text.readlines())
    assert ([list(row.values()) for _, row in rows], found) == (cells, separator)
