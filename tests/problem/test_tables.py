import gzip
import io
import json
import re
import uuid
import zipfile
from datetime import datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problem.builders import column, examples, kaggle, put, read, to_csv, tree, without, write

from mars_ray.errors import InputError
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.read.numerals import with_plain_numbers
from mars_ray.problem.data.read.tables import open_table
from mars_ray.problem.data.read.totals import refuse_totals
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
    def load(content, name="t.csv", encoding="utf-8"):
        put(data, {name: content})
        refuse_totals(table := open_table(DataFiles(data, scratch, encoding=encoding), name))
        (table,), *_ = with_plain_numbers([table], [], None)
        return pa.Table.from_batches(table.batches()).to_pylist()

    return load


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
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
    ids=range(11),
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


@pytest.mark.parametrize(
    ("encoding", "word"), [("utf-16", "Köln"), ("cp1252", "café €"), ("shift_jis", "東京")]
)
def test_another_encoding_is_refused_until_it_is_named(look, make, data, scratch, encoding, word):
    kaggle(data, *([row | {word: word} for row in rows] for rows in (examples(), examples(20, start=101))))
    put(data, {name: content.decode().encode(encoding) for name, content in tree(data).items()})
    put(data, {"description.md": f"{word},\r\nplease.".encode(encoding)})
    for settings_ in ({}, {"goal": "Predict y."}):
        with pytest.raises(InputError, match=r"is not utf-8 text. Set task\.encoding"):
            look(**settings_)
    task = make(encoding=encoding)
    assert task.facts.goal == f"{word},\nplease."
    assert set(column(task.views[0].build(scratch) / "test.csv", word)) == {word}


def test_a_character_of_another_encoding_far_into_the_file(load):
    with pytest.raises(InputError, match=r"task\.encoding"):
        load(("a,b\n" + "1,plain\n" * 200_000 + "2,café\n").encode("cp1252"))


@pytest.mark.parametrize(
    "cells",
    [
        ["1,2", "3,4,5", "7"],
        ["$5", "€5", "$7"],
        ["(1)", "(2)", "(3)"],
        ["1.10", "1.2.3", "2.0"],
        ["?", "5", "NA"],
        [" a", " b", " c"],
        ["Total", "Shell", "BP"],
    ],
)
def test_cells_that_only_look_untidy_stay(load, cells):
    rows = [{"n": str(n), "cell": cell} for n, cell in enumerate(cells * 2)]
    assert load(to_csv(rows)) == rows


def test_an_unnamed_column_that_fills_late_is_kept(load):
    assert load("a,b,\n" + "1,plain,\n" * 300_000 + "2,b,late\n")[-1]["Unnamed: 2"] == "late"


def test_all_tables_write_numbers_in_one_way(make, data, scratch):
    def car(n):
        return {"id": n, "km": f"{n + 1}.250", "weight": "1.000" if n > 40 else "950", "y": f"{n},5"}

    write(data / "train.csv", list(map(car, range(40))), delimiter=";")
    write(data / "test.csv", without(map(car, range(40, 50)), "y"), delimiter=";")
    write(data / "services.csv", [{"id": n, "cost": "2.500"} for n in range(50)], delimiter=";")
    task = make()
    folder = task.full.build(scratch)
    assert read(folder / "train.csv")[1] == {"id": "1", "km": "2250", "weight": "950", "y": "1.5"}
    assert read(folder / "test.csv")[1] == {"id": "41", "km": "42250", "weight": "1000"}
    assert set(column(folder / "services.csv", "cost")) == {"2500"}
    assert "'41.250' as '41250'" in task.facts.notes[0]
    as_text = make(decimal="point", metric="accuracy")
    assert column(as_text.full.build(scratch) / "test.csv", "km")[0] == "41.250"


@pytest.mark.parametrize("separator", [",", ";"])
def test_labels_that_are_lists_stay_as_written(make, attempt, data, separator):
    rows = examples(label=lambda x: ["1,2", "1,10", "2,3"][int(x * 3)])
    write(data / "t.csv", [row | {"x": row["x"][2:]} for row in rows], delimiter=separator)
    task = make(target="y", goal="The metric is accuracy.")
    assert task.facts.layout.classes == ["1,10", "1,2", "2,3"] and attempt(task, lambda row: "1,10").score > 0


def test_parquet_is_read_as_pandas_reads_it(load):
    frame = pd.DataFrame(
        {
            "quarter": pd.period_range("2020Q4", periods=2, freq="Q"),
            "wait": pd.to_timedelta(["90min", None]),
            "band": pd.cut([1, 7], [0, 5, 10]).astype("interval[int64, right]"),
            "flag": [True, False],
            "kind": pd.Categorical(["1,2", "3,4"]),
        },
        index=pd.RangeIndex(500, 520, 10, name="order"),
    )
    first = {"order": "500", "quarter": "2020Q4", "wait": "0 days 01:30:00", "band": "(0, 5]", "flag": "True"}
    rows = load(frame.to_parquet(), "t.parquet")
    assert (rows[0], rows[1]["order"], rows[1]["wait"]) == (first | {"kind": "1,2"}, "510", "")
    assert next(iter(load(frame.set_index("quarter").to_parquet(), "u.parquet")[0].items())) == (
        "quarter",
        "2020Q4",
    )
    assert load(frame.set_axis([7, 3]).to_parquet(), "v.parquet")[1]["Unnamed: 0"] == "3"
    key = uuid.UUID(int=2**100)
    pq.write_table(pa.table({"key": pa.array([key.bytes], pa.uuid())}), file := io.BytesIO())
    assert load(file.getvalue(), "w.parquet") == [{"key": str(key)}]


@pytest.mark.parametrize(("stored", "expected"), [("", None), ("0", None), ("6", "6")])
def test_a_formula_needs_its_stored_value(load, stored, expected):
    written = zipfile.ZipFile(io.BytesIO(workbook([["a", "b"], [], [1, 2], [3, "=A4*2"]])))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as saved:
        for name in written.namelist():
            text = re.sub("</f><v ?/>|</f><v></v>", f"</f><v>{stored}</v>", written.read(name).decode())
            saved.writestr(name, text)
    if expected:
        assert load(file.getvalue(), "t.xlsx")[1] == {"a": "3", "b": expected}
    else:
        with pytest.raises(InputError, match="stores no values for its formulas, such as B4"):
            load(file.getvalue(), "t.xlsx")


@pytest.mark.parametrize("name", ["train.json", "annotations.json"])
def test_a_json_file_past_the_limit_is_left_unread_for_a_script(look, data, name):
    kaggle(data, examples(), examples(20, start=101))
    (data / name.replace("json", "csv")).unlink(missing_ok=True)
    with open(data / name, "wb") as file:
        file.truncate(501 * 10**6)
    assert "over the limit of 500 MB" in look().why


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a;b\n1;1,234\n2;5,678\n", "'1,234' could mark decimals or thousands"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "Row #4: Expected 2 columns, got 3"),
        ("a,a\n1,2\n", "two columns named 'a'"),
        ("a,b\nx,2\ny,3\nTotal,5\n", "has a 'Total' row"),
        ("id,a,b\n1,x,2\n2,y,3\n,North total,5\n3,z,1\n", "has a 'North total' row"),
        ("id,a,b\n1,x,2\n2,y,3\n3,z,1\n,Sum:,6\nSource: us,,\n", "has a 'Sum:' row"),
        ("a,b\n" + "x,2\ny,3\n" * 4 + "Razem,20\n", "'b' is the sum of those above"),
        ('a,b\nx,"1,2"\ny,"3,4"\n', "'1,2' could mark decimals or a list. Set task.decimal"),
        ("a;b\nx;950\ny;1.200\n", "'1.200' could mark decimals or thousands"),
        (bytes(range(256)) * 9, "task.encoding"),
    ],
    ids=range(11),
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


def test_amounts_with_a_unit_are_not_taken_for_classes(make, data):
    write(data / "t.csv", [{"x": n, "target": f"{n / 4}%"} for n in range(60)])
    with pytest.raises(InputError, match="not plain numbers"):
        make()


def test_addresses_stay_and_serial_numbers_go(make, data, scratch):
    rows = [{"S.No": n, "ip": f"192.168.200.{100 + n}", "x": n + 0.5, "target": n // 30} for n in range(60)]
    write(data / "t.csv", rows)
    seen = read(make().full.build(scratch) / "train.csv")
    assert [row["ip"] for row in seen] == [row["ip"] for row in rows] and "S.No" not in seen[0]
