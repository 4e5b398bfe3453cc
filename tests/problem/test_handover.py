"""When the rules hand the data over to a layout script."""

import pytest
from problem.builders import examples, kaggle, put, without, write

from mars_ray.errors import InputError, UnknownLayout

TRAIN, TEST = examples(), examples(20, start=101)
STRICT = """
import csv, sys
given = [row["y"] for row in csv.DictReader(open("submission.csv"))]
if not all(cell.startswith("sure ") for cell in given):
    sys.exit(print("invalid: a box needs its confidence") or 1)
print(sum(row["y"] == cell[5:] for row, cell in zip(csv.DictReader(open("answers.csv")), given)))
"""


@pytest.mark.parametrize(
    ("train", "why"),
    [
        (without(TRAIN, "y"), "train.csv has no target column"),
        ([{"id": r["id"], "x": r["x"], "a": r["y"], "b": 1} for r in TRAIN], "any of 'a', 'b'"),
        ([row | {"id": place // 3} for place, row in enumerate(TRAIN)], "duplicate ids"),
    ],
    ids=range(3),
)
def test_a_rule_that_fails(look, data, train, why):
    kaggle(data, train, TEST)
    assert why in look().why
    (data / "description.md").unlink()
    with pytest.raises(InputError, match=f"{why}.*describe the task"):
        look()


def test_a_fault_among_other_files_may_be_a_misreading(look, data):
    kaggle(data, TRAIN + TRAIN[:1], TEST)
    put(data, {"scans/1.dat": "x"})
    assert "duplicate ids" in look().why


def test_data_that_would_be_left_out(look, data, tmp_path):
    kaggle(data, TRAIN, TEST)
    put(data, {"notes.pdf": "x", "baseline.py": "x"})
    assert not look().guess.needs_script
    write(data / "train_boxes.csv", [{"id": row["id"], "left": 3} for row in TRAIN[:30]])
    put(data, {"vectors.bin": "x"})
    assert look().guess.needs_script and "'vectors.bin', 'train_boxes.csv'" in look().guess.reason
    assert not look(repo=tmp_path).guess.needs_script


def test_blank_answers_are_not_dropped_as_unlabelled(look, data):
    kaggle(data, examples(label=lambda x: "" if x < 0.05 else f"1 {x}"), TEST, {"y": "1 1"})
    assert look().guess.needs_script and "whose label is blank" in look().left_out
    assert not look(missing_labels=[]).guess.needs_script


def test_answers_that_are_no_valid_submission(make, attempt, data, tmp_path):
    kaggle(data, examples(label=lambda x: f"box {x}"), TEST, {"y": "sure box 0"})
    with pytest.raises(UnknownLayout, match="needs its confidence"):
        make({"metric": "hits", "prediction": "other"}, scorer_source=STRICT)
    put(tmp_path, {"hits.py": STRICT})
    task = make(scorer=tmp_path / "hits.py", higher_is_better=True)
    assert attempt(task, lambda row: f"sure box {float(row['x'][:6])}").score == len(task.validation.rows)


def test_more_classes_than_two_bytes_can_number(make, attempt, data):
    kaggle(
        data,
        [{"id": n, "x": n // 2, "y": n // 2} for n in range(132_000)],
        [{"id": -1, "x": 5}, {"id": -2, "x": 66}],
    )
    assert attempt(make(metric="macro_f1"), lambda row: row["x"]).score == 1


def test_free_text_is_no_closed_set_of_classes(make, attempt, data):
    rows = [{"id": n, "x": f"w{n % 9 if n % 3 else n}", "y": f"w{n % 9 if n % 3 else n}"} for n in range(400)]
    kaggle(data, rows[:300], rows[300:], {"y": "w1"})
    assert attempt(make(metric="accuracy"), lambda row: row["x"]).score == 1


def test_a_ranked_list_in_the_sample_is_no_number(look, data):
    kaggle(data, examples(label=lambda x: int(x * 900)), TEST, {"y": "4 8 15 16 23"}, "The metric is MAP@5.")
    assert "would have to be text" in look().preview


def test_keys_that_repeat_in_the_sample_too(look, data):
    kaggle(data, TRAIN, TEST + TEST[:1])
    assert "duplicate ids" in look().why
