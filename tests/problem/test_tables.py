import gzip
import io
import json
from datetime import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problem.builders import examples, kaggle, put, read, to_csv, tree

from mars_ray.errors import InputError
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.read.tables import open_table
from mars_ray.problem.data.write_csv import write_header, write_rows

ROWS = [
    {"id": "00042", "city": "Köln", "price": "1234.5", "note": 'a, "b"; c'},
    {"id": "00043", "city": "São Paulo", "price": "-0.25", "note": "two\nlines"},
    {"id": "00044", "city": "Paris", "price": "", "note": ""},
    {"id": "00045", "city": "Paris", "price": "7", "note": "NA"},
]
CLEAN = to_csv(ROWS).decode()
EUROPEAN = to_csv([row | {"price": row["price"].replace(".", ",")} for row in ROWS], delimiter=";").decode()
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def load(data, scratch):
    def load(content, name="t.csv"):
        put(data, {name: content})
        return pa.Table.from_batches(open_table(DataFiles(data, scratch), name).batches()).to_pylist()

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        EUROPEAN,
        "sep=;\n" + EUROPEAN,
        "Sales, by city;;;\n;;;\n" + EUROPEAN.replace("1234,5", "1.234,5"),
        CLEAN.replace("1234.5", '"$1,234.5"').replace("-0.25", "(0.25)").replace("Paris,,", "Paris,#N/A,"),
        to_csv(ROWS, lineterminator="\r\n"),
        to_csv(ROWS, delimiter="\t"),
        f"Report for May\n\n{HEADER}\n,,,\n{BODY}\n \n,,,\n",
        f"{CLEAN}{HEADER}\n",
        to_csv([row | {"": ""} for row in ROWS]),
    ],
    ids=range(13),
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(load, content):
    assert load(content) == ROWS


def test_other_formats(load):
    assert load(gzip.compress(CLEAN.encode()), "t.csv.gz") == ROWS
    typed = [row | {"price": json.loads(row["price"] or "null")} for row in ROWS]
    assert load("\n".join(map(json.dumps, typed)), "t.jsonl") == ROWS
    assert load(json.dumps(typed), "t.json") == ROWS
    pq.write_table(pa.Table.from_pylist(typed), file := io.BytesIO())
    assert load(file.getvalue(), "t.parquet") == ROWS


def test_a_workbook_reads_as_it_is_shown(load):
    book = openpyxl.Workbook()
    for row in (["Report"], [], ["id", "day", "x"], [42, datetime(2024, 1, 31), 0.5], [43, None, 2]):
        book.active.append(row)
    book.active["A4"].number_format = book.active["A5"].number_format = "00000"
    book.active["B4"].number_format = "dd/mm/yyyy"
    book.save(file := io.BytesIO())
    expected = [{"id": "00042", "day": "2024-01-31", "x": "0.5"}, {"id": "00043", "day": "", "x": "2"}]
    assert load(file.getvalue(), "t.xlsx") == expected


def test_quote_marks_in_raw_tab_separated_text_swallow_no_rows(load):
    texts = ['"So it begins', "plain", 'and ends"', '"Quoted" words']
    rows = load("text\ty\n" + "".join(f"{text}\t1\n" for text in texts), "t.tsv")
    assert [row["text"] for row in rows] == texts


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_description_in_any_of_those_encodings(look, data, encoding):
    kaggle(data, examples(), examples(20, start=101))
    put(data, {"description.md": "Prices in €,\r\nfrom Köln.\r\n".encode(encoding)})
    assert look().goal == "Prices in €,\nfrom Köln."


def test_a_windows_character_far_into_the_file(load):
    assert load(("a,b\n" + "1,plain\n" * 50_000 + "2,café\n").encode("cp1252"))[-1]["b"] == "café"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a;b\n1;1,234\n2;5,678\n", "'1,234' could mark decimals or thousands"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "Row #4: Expected 2 columns, got 3"),
        ("a,a\n1,2\n", "two columns named 'a'"),
        ("a,b\nx,2\ny,3\nTotal,5\n", "ends with a 'Total' row"),
        (bytes(range(256)) * 9, "not UTF-8"),
    ],
    ids=range(6),
)
def test_an_unclear_table_gets_a_message(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_solutions_get_the_same_view_from_untidy_files(make, data, scratch):
    kaggle(data, examples(), examples(20, start=101))
    clean = tree(make().views[0].build(scratch))
    for name in ("train.csv", "test.csv", "sample_submission.csv"):
        text = (data / name).read_text().replace(",", ";").replace(".", ",")
        text = "Export\n\n" + text if name == "train.csv" else text.upper()
        (data / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    task = make()
    untidy = tree(task.views[0].build(scratch))
    assert untidy == clean
    assert task.score([untidy["sample_submission.csv"]]).submission.startswith(b"ID,Y\n00101,")


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.tuples(*[st.text('ab,"\r\n é')] * 2), min_size=2, max_size=5))
def test_written_cells_read_back_unchanged(rows):
    write_header(file := io.BytesIO(), ["a", "b,"])
    write_rows(file, [pa.array(cells)[1:] for cells in zip(*rows, strict=True)])
    assert [tuple(row.values()) for row in read(file.getvalue())] == rows[1:]
