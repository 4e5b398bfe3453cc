"""`mars-ray check` fails where a run would, and estimates the rest."""

import pytest
from author import Author
from harness import mars_ray
from model_server import ModelServer

from mars_ray.config import settings_from
from mars_ray.estimate import NodeCost, estimate
from mars_ray.llm.model import Price
from mars_ray.llm.tariff import Tariff

PRICED, NODE = Tariff(Price(1e-6, 10e-6, 4000), False), NodeCost(4, 60_000, 4000, "a test")  # $0.10 a node


@pytest.mark.parametrize(
    ("setting", "tariff", "expected"),
    [
        ("budget.usd=10", PRICED, "100 nodes, 400 calls and $10.00; budget.usd ends the run, after 54m 15s"),
        ("budget.nodes=7", PRICED, "7 nodes, 28 calls and $0.70; budget.nodes ends"),
        (
            "budget.time=3855s",
            PRICED,
            "120 nodes, 480 calls and $12.00; budget.time ends the run, after 1h 04m",
        ),
        (
            "budget.tokens=640000",
            Tariff(None, True),
            "10 nodes, 40 calls and 640,000 unpriced tokens; budget.tokens",
        ),
    ],
)
def test_the_estimate_names_the_budget_that_ends_the_run(setting, tariff, expected):
    words, is_well = estimate(settings_from([setting]), tariff, NODE, slots=2, timed=60)
    assert expected in words and "from a test" in words and is_well


def test_it_pays_for_one_call_and_fails_a_budget_that_pays_for_no_node(data):
    with ModelServer(Author()) as server:
        model = (
            "llm=local",
            f"llm.api_base={server.url}",
            "llm.usd_per_million_input=5",
            "llm.usd_per_million_output=25",
        )
        shown = mars_ray("check", f"task.data={data}", *model, "budget.usd=0.01", status=1).stdout
    assert len(server.requests) == 1 and "This rests on" in shown and "unlikely to pay for one node" in shown
    assert "sealed for the final score" in shown


def test_it_refuses_a_metric_a_split_and_a_folder_that_a_run_would(data):
    task = "check", "llm=offline", f"task.data={data}"
    assert "not an empty folder" in mars_ray(*task, f"run_dir={data}", status=2).stderr
    assert "cannot each hold" in mars_ray(*task, "task.folds=5", "task.validation_share=0.4", status=2).stderr
    (data / "description.md").write_text("Predict `y`. The metric is the weighted mean absolute error.")
    assert "Set task.metric" in mars_ray(*task, status=2).stderr


def test_it_runs_your_own_command(tmp_path):
    (tmp_path / "model.py").write_text("SLOPE = 1\n")
    (tmp_path / "eval.py").write_text("import model\nprint(model.SLOPE / 4)\n")
    task = (
        "check",
        "llm=offline",
        f"task.repo={tmp_path}",
        "task.evaluate=python eval.py",
        "task.higher_is_better=true",
    )
    assert "Your code scores 0.25" in mars_ray(*task).stdout
    (tmp_path / "model.py").write_text("SLOPE = one\n")
    assert "NameError" in mars_ray(*task, status=2).stderr


def test_it_refuses_a_list_of_models_that_a_run_would(tmp_path):
    (tmp_path / "models.txt").write_text("linear\nrandom forest\n")
    (tmp_path / "huggingface.txt").write_text("no such model\n")
    (tmp_path / "model.py").write_text("SLOPE = 1\n")
    (tmp_path / "eval.py").write_text("import model\nprint(model.SLOPE)\n")
    task = f"task.repo={tmp_path}", "task.evaluate=python eval.py", "task.higher_is_better=true"
    assert "is not a Hugging Face id" in mars_ray("check", "llm=offline", *task, status=2).stderr
