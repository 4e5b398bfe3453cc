"""Whole runs on data that takes a layout script."""

import json
import shutil
import subprocess
import sys

import pytest
from harness import assert_whole, events, result
from problem.builders import put
from recordings import LAYOUT, LEAKY, PREDICT, TRAIN, Layer, changed, write_recordings
from scripted import resume, search

from mars_ray import api
from mars_ray.errors import InputError
from mars_ray.solution.blocks import Write, render


def test_a_run_is_scored_refitted_resumed_and_shipped(tmp_path, run_dir):
    signals = write_recordings(data := tmp_path / "data")
    search(author := Layer(), data, run_dir, "budget.nodes=1", "search.modular=false")
    first, second = author.asked("splitter")
    assert "links labels.csv" in second and "links labels.csv" not in first
    told = " ".join(event["text"] for event in events(run_dir, "notice"))
    assert "was refused" in told and "A unit is one take" in told and "the whole of 'bands.csv'" in told
    resume(author, run_dir, "budget.nodes=2")
    assert len(author.asked("splitter")) == 2
    assert_whole(run_dir)
    found = result(run_dir)
    assert (found["metric"], found["final_score"]) == ("worst", pytest.approx(1)) and found["final_interval"]
    assert len(json.loads((run_dir / "best/model/fit.json").read_text())["takes"]) == 120

    submission = (run_dir / "submission.csv").read_text()
    assert api.load(run_dir).predict(data)["row"].tolist() == list(signals)
    best = shutil.copytree(run_dir / "best", tmp_path / "best", symlinks=True)
    subprocess.run([sys.executable, run_dir / "best/reproduce.py"], check=True)
    subprocess.run([sys.executable, "deploy", data, tmp_path / "out.csv"], cwd=best, check=True)
    assert (tmp_path / "out.csv").read_text() == (run_dir / "best/submission.csv").read_text() == submission

    shutil.rmtree(data)
    (tmp_path / "new/u1").mkdir(parents=True)
    (tmp_path / "new/u1/signal.txt").write_text("10 20")
    for new in (tmp_path / "new", shutil.make_archive(tmp_path / "test", "zip", tmp_path / "new")):
        predicted = api.load(run_dir).predict(new)
        assert dict(predicted.to_numpy()) == pytest.approx({"u1_a": 20, "u1_b": 40})
    put(tmp_path / "deep/batch", {"Test/u1/signal.txt": "10 20", "Bands.tsv": "band\thertz\nb\t1\na\t2\n"})
    for new in (tmp_path / "deep", shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "deep")):
        assert dict(api.load(run_dir).predict(new).to_numpy()) == pytest.approx({"u1_a": 40, "u1_b": 20})
    put(tmp_path / "flat", {"signal.txt": "10 20"})
    with pytest.raises(InputError, match=r"must have files like 'test/t\d+/signal.txt'"):
        api.load(run_dir).predict(tmp_path / "flat")
    (tmp_path / "new/sample_submission.csv").write_text("row,level\nu2_a,0\n")
    (tmp_path / "new/test").mkdir()
    (tmp_path / "new/u1").rename(tmp_path / "new/test/u1")
    with pytest.raises(InputError, match=r"Only the first has 'u2_a'"):
        api.load(run_dir).predict(tmp_path / "new")


def test_a_solution_in_one_step_sees_both_parts(tmp_path, run_dir):
    class OneStep(Layer):
        def splitter(self, user):
            return render(Write("layout.py", LAYOUT))

        def main(self, user):
            return self.module(user) + render(Write("main.py", TRAIN + PREDICT))

    write_recordings(data := tmp_path / "data")
    search(OneStep(), data, run_dir, "budget.nodes=1", "search.modular=false")
    assert result(run_dir)["final_score"] == pytest.approx(1)
    assert len((run_dir / "submission.csv").read_text().splitlines()) == 21


@pytest.mark.parametrize(
    ("reply", "asked", "message"),
    [
        (
            render(Write("layout.py", changed(*LEAKY, more="# NUMBER"))),
            5,
            "could not write a script for it: write_train links",
        ),
        ("UNCLEAR: Say which band matters.", 1, "^Say which band matters"),
        ("I cannot.", 3, "no FILE block for layout.py"),
    ],
    ids=range(3),
)
def test_the_user_gets_the_reason_where_no_script_will_do(tmp_path, run_dir, reply, asked, message):
    author = Layer()
    author.splitter = lambda user: reply.replace("NUMBER", str(len(author.prompts)))
    write_recordings(data := tmp_path / "data")
    with pytest.raises(InputError, match=message):
        search(author, data, run_dir)
    assert len(author.asked("splitter")) == asked


TWO_TABLES = '''"""A unit is a customer, with its events."""
import pandas as pd
METRIC, HIGHER_IS_BETTER, KEYS, PREDICTION, SAMPLE, TEST = "rmse", False, ["key"], "number", None, []

def read(data, ids=None):
    tables = [pd.read_csv(data / name, dtype=str) for name in ("customers.csv", "events.csv")]
    return [table if ids is None else table[table.key.isin(ids)] for table in tables]

def write(tables, out):
    out.mkdir(exist_ok=True)
    for table, name in zip(tables, ("customers.csv", "events.csv")):
        table.to_csv(out / name, index=False)

def ask(customers, events, out):
    write([customers[["key"]], events], out / "test")
    customers[["key"]].assign(y=0).to_csv(out / "sample_submission.csv", index=False)

def units(data):
    return [{"id": key} for key in read(data)[0].key]

def write_train(data, ids, out):
    write(read(data, ids), out)

def write_test(data, ids, out, answers):
    customers, events = read(data, ids)
    ask(customers, events, out)
    customers.assign(_unit=customers.key).to_csv(answers, index=False)

def write_new(data, out):
    ask(*read(data / "test"), out)
'''
SUMS = """import pandas as pd
sums = pd.read_csv("input/test/events.csv", dtype={"key": str}).groupby("key").amount.sum()
sample = pd.read_csv("input/sample_submission.csv", dtype=str)
sample.assign(y=sample.key.map(sums).fillna(0)).to_csv("submission.csv", index=False)
"""


def test_new_tables_get_their_leading_zeros_back_and_none_may_be_missing(tmp_path, run_dir):
    class Summer(Layer):
        def splitter(self, user):
            return render(Write("layout.py", TWO_TABLES))

        def main(self, user):
            return render(Write("main.py", "pass")) + render(Write("predict.py", SUMS))

    amounts = {f"{n:04}": n * 37 % 101 for n in range(100)}
    tables = {
        "customers.csv": "key,y\n" + "".join(f"{key},{2 * amount + 1}\n" for key, amount in amounts.items()),
        "events.csv": "key,amount\n" + "".join(f"{key},{amount}\n" * 2 for key, amount in amounts.items()),
    }
    put(tmp_path / "data", tables | {"description.md": "How much will they spend?"})
    found = search(Summer(), tmp_path / "data", run_dir, "budget.nodes=1", "search.modular=false")
    assert found.final_score == pytest.approx(1) and found.final_baseline_score < 80  # zeros would score 115
    put(new := tmp_path / "new", {"customers.csv": "key\n0123\n", "events.csv": "key,amount\n123,5\n"})
    assert api.load(run_dir).predict(new).to_numpy().tolist() == [["0123", 5]]
    (new / "events.csv").unlink()
    with pytest.raises(InputError, match=r"test/events\.csv"):
        api.load(run_dir).predict(new)
