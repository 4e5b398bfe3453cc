"""Finding the score in what a command prints, and the code that computes it."""

import pytest

from mars_ray.errors import InputError
from mars_ray.problem.protocol import Invalid
from mars_ray.problem.repository.output import first_reading
from mars_ray.problem.repository.scoring_code import scoring_code
from mars_ray.settings import TaskSettings


def reading(stdout, **settings):
    return first_reading(TaskSettings(repo="r", evaluate="e", higher_is_better=True, **settings), stdout)


@pytest.mark.parametrize(
    "stdout",
    [
        "auc: 0.9\nlatency_ms: 3\nsize_kb: 1,200",
        "12:30:01 done\nAUC=0.9 latency_ms=3ms, size_kb=1200\nbye",
        '{"auc": 0.9, "latency_ms": 3, "size_kb": 1200, "ok": true}',
        '{\n "test": {\n  "auc": 9e-1\n },\n "size_kb": 1200\n}',
        "{'auc': np.float64(0.9), 'size_kb': 1200}",
        "epoch 1 auc: 0.2\n\x1b[1mauc: 0.9\x1b[0m\nsize_kb: 1200.",
    ],
)
def test_labelled_lines_and_json(stdout):
    score, numbers = reading(stdout, metric="auc", at_most={"size_kb": 1}).read(stdout)
    assert (score, numbers["size_kb"]) == (0.9, 1200)


@pytest.mark.parametrize(
    ("stdout", "settings", "label"),
    [
        ("rows: 50\n0.9", {}, ""),
        ("rows: 50\n0.9", {"metric": "auc"}, ""),
        ("loss: 0.9", {"metric": "my measure"}, "loss"),
        ("rows: 50\nMean AUC: 0.9", {"goal": "Raise the AUC on these rows."}, "Mean AUC"),
    ],
)
def test_with_no_number_named_the_last_is_the_score(stdout, settings, label):
    found = reading(stdout, **settings)
    assert (found.label, found.read(stdout)[0]) == (label, 0.9)


@pytest.mark.parametrize(
    ("stdout", "settings"),
    [
        ("auc: 0.9 size: 3", {}),
        ("auc: 0.9\nsize: 3", {"metric": "f1"}),
        ("auc: 0.9\nsize: 3", {"at_most": {"size": 5}}),
        ("auc: 0.9\nsize: 3", {"metric": "auc", "at_most": {"weight": 5}}),
        ("train auc: 0.9\ntest auc: 0.8", {"metric": "auc"}),
        ("fold=0 auc=0.9\nfold=1 auc=0.7\nmean_auc=0.8", {"metric": "auc"}),
        ("epoch 3 auc: 0.9\nAUC on test set is 0.8", {"metric": "auc"}),
        ("auc: 0.9\nelapsed: 0.5", {}),
        ("auc: 0.9\nFinished.", {}),
        ("latency_ms: 2\nsize: 3", {"goal": "Cut the latency."}),
    ],
)
def test_a_doubt_stops_the_run(stdout, settings):
    with pytest.raises(InputError, match="task"):
        reading(stdout, **settings)


@pytest.mark.parametrize("later", ["loss: 1\nloss: nan", "done", "loss: 0,5"])
def test_a_solution_must_print_a_finite_score(later):
    with pytest.raises(Invalid, match="finite"):
        reading("loss: 2\nloss: 1").read(later)


def test_a_number_in_another_unit_is_not_the_same_number():
    with pytest.raises(Invalid, match=r"latency \(ms\)"):
        reading("latency: 900 ms\nauc: 1", at_most={"latency": 950}).read("latency: 1.6 s\nauc: 1")


def test_what_the_evaluation_measures_with_is_found_through_scripts_and_helpers():
    files = {
        "run.sh": "python prepare.py && python check.py",
        "prepare.py": "",
        "check.py": "import model, utils\nn = load('c.json')['n_test']\nprint(utils.quality(model.DEPTH, utils.SPLIT))",
        "model.py": "DEPTH = 3",
        "utils.py": "import math\nBAND = 2\nSPLIT = 1\nRATE = 3\ndef quality(y, pred):\n    return math.log(BAND)",
        "c.json": '{"n_test": 40, "depth": 2}',
    }
    names = {"utils.py": ["BAND", "SPLIT", "quality"], "c.json": ["n_test"]}
    assert scoring_code(files, ["run.sh"]) == ({"check.py"}, names)
