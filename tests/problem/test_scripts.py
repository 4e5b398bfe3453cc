"""Splitters and scorers, as scripted text, through the real sandbox."""

import json
import shutil

import pytest
from problem.builders import column, examples, kaggle, put, read, solve, stored, threshold, tree, write

from mars_ray.errors import InputError
from mars_ray.problem.data.score.submission import BadSubmission
from mars_ray.problem.data.scripts import ScriptRejected
from mars_ray.problem.data.task import Task

TRAIN, TEST = examples(), examples(20, start=101)
OWN_METRIC = {"metric": "share wrong", "higher_is_better": False}
SCORER = """
import csv
truth, guess = ([row["y"] for row in csv.DictReader(open(name))] for name in ("answers.csv", "submission.csv"))
print(sum(a != b for a, b in zip(truth, guess)) / len(truth))
"""
SPLITTER = """
import csv, json, shutil
labels = json.load(open("data/annotations.json"))["labels"]
train = [{"id": n, "clip": "clips/" + name, "y": label} for n, (name, label) in enumerate(labels.items())]
ids = [row["id"] for row in csv.DictReader(open("data/sample_submission.csv"))]
test = [{"id": id, "clip": f"clips/new_{id}.wav"} for id in ids]
shutil.copyfile("data/sample_submission.csv", "out/sample_submission.csv")
shared = "vocabulary.txt"
# change
open("out/shared.txt", "w").write(shared)
for name, rows in (("train", train), ("test", test)):
    with open(f"out/{name}.csv", "w") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
"""


@pytest.fixture
def odd_layout(data):
    names = {"class{y}_{id}.wav".format(**row): row for row in TRAIN}
    put(data, {f"clips/{name}": row["x"] for name, row in names.items()})
    put(data, {f"clips/new_{row['id']}.wav": row["x"] for row in TEST})
    put(data, {"annotations.json": json.dumps({"labels": {name: row["y"] for name, row in names.items()}})})
    put(data, {"description.md": "Label the clips. The measure is accuracy.", "vocabulary.txt": "words"})
    write(data / "sample_submission.csv", [{"id": row["id"], "y": 0} for row in TEST])


def test_a_splitter_reads_an_unknown_layout(look, make, odd_layout, scratch, tmp_path, script_sandbox):
    found = look()
    assert found.needs_splitter
    assert "annotations.json starts with" in found.preview
    make(splitter=SPLITTER).save(tmp_path / "saved")
    shutil.rmtree(scratch)
    task = Task.load(tmp_path / "saved", script_sandbox, scratch)
    folder = task.views[0].build(tmp_path / "another machine")
    scored = task.score([solve(folder, lambda row: threshold({"x": (folder / row["clip"]).read_text()}))])
    assert (scored.score, column(scored.submission, "y")) == (1, [row["y"] for row in TEST])
    assert "class" not in str(tree(folder))
    assert (folder / "shared/vocabulary.txt").read_text() == "words"


def test_a_splitter_may_write_a_file_per_example(make, odd_layout, scratch):
    change = """
import os
os.mkdir("out/files")
for n, row in enumerate(train + test):
    shutil.copyfile("data/" + row["clip"], f"out/files/{n}.npy")
    row["clip"] = f"files/{n}.npy"
"""
    folder = make(splitter=SPLITTER.replace("# change", change)).full.build(scratch)
    assert [(folder / row["clip"]).read_text() for row in read(folder / "test.csv")] == [r["x"] for r in TEST]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("raise KeyError('oops')", "KeyError: 'oops'"),
        ("exit()", "no out/train.csv"),
        ("test[0]['clip'] = train[0]['clip']", "the parts overlap"),
        ("train.append(train[0] | {'id': 'again'})", "repeat another row"),
        ("train[3]['clip'] = 'clips/gone.wav'", "clips/gone.wav"),
        ("shared = 'annotations.json'", "could give away"),
        ("shared = 'clips'", "holds examples"),
        ("for row in train + test: row['kind'] = row['clip'][6:12]", "'kind' gives away the target"),
        ("test.pop(); open('out/sample_submission.csv', 'w').write('y\\n' + '0\\n' * 19)", "header and rows"),
    ],
)
def test_a_splitter_is_checked(make, odd_layout, change, reason):
    with pytest.raises(ScriptRejected, match=reason) as caught:
        make(splitter=SPLITTER.replace("# change", change))
    assert caught.value.role == "splitter"


def test_a_scorer_script_scores_and_blends(make, attempt, data, tmp_path):
    kaggle(data, examples(300, start=200), TEST)
    task = make(OWN_METRIC, scorer_source=SCORER)
    assert attempt(task, threshold).score == 0 < task.facts.baseline

    def wrong_in_third(third):
        return lambda row: threshold(row) ^ (int(row["x"][-2]) % 3 == third)

    nodes = {third: attempt(task, wrong_in_third(third)).predictions for third in range(3)}
    assert task.interval(nodes[0], nodes[1]) is None
    assert task.blend(stored(tmp_path, nodes), tmp_path / "blend.csv").score == 0


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (SCORER.replace("!=", "=="), "lower should be better"),
        ("print(0.5)", "lower should be better"),
        ("print('nan')", "not a finite number"),
        ("import no_such_package", "no_such_package"),
    ],
)
def test_a_scorer_is_checked(make, data, source, reason):
    kaggle(data, TRAIN, TEST)
    with pytest.raises(ScriptRejected, match=reason) as caught:
        make(OWN_METRIC, scorer_source=source)
    assert caught.value.role == "scorer"


def test_a_scorers_crash_does_not_quote_the_answers(make, attempt, data):
    kaggle(data, TRAIN, TEST)
    task = make(OWN_METRIC, scorer_source=SCORER + "assert guess == truth or len(set(guess)) == 1, truth")
    with pytest.raises(BadSubmission) as caught:
        attempt(task, lambda row: 1 - threshold(row))
    assert str(caught.value) == "the scorer could not score submission.csv (AssertionError)"


def test_the_users_scorer(make, attempt, data, tmp_path):
    kaggle(data, TRAIN, TEST)
    put(tmp_path, {"mistakes.py": SCORER})
    task = make(scorer=tmp_path / "mistakes.py", higher_is_better=False)
    assert (task.facts.metric, attempt(task, lambda row: 1 - threshold(row)).score) == ("mistakes", 1)
    with pytest.raises(InputError, match=r"task\.scorer: .* higher should be better"):
        make(scorer=tmp_path / "mistakes.py", higher_is_better=True)
