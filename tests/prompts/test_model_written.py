"""The files in model_written/ are a language model's own replies to the prompts, unedited."""

from pathlib import Path

from prompts.test_reading import CONTEXT, MACHINE

from mars_ray.loop.prompts import (
    SolutionLesson,
)
from mars_ray.operators.draft import (
    Decomposition,
)
from mars_ray.operators.reading import edits
from mars_ray.problem.facts import Decisions
from mars_ray.prompts import reading
from mars_ray.search.lessons import Lesson


def reply(name):
    return (Path(__file__).with_name("model_written") / f"{name}.txt").read_text("utf-8")


def test_records():
    decisions = reading.record(Decisions)(reply("decide"))
    assert (decisions.metric, decisions.higher_is_better) == ("pinball_loss_q90", False)
    assert reading.record(Decomposition)(reply("decompose")).modules[0].path == "delivery_features.py"
    assert "quantile" in reading.record(SolutionLesson)(reply("solution_lesson")).change


def test_a_script():
    assert reading.script("score.py", MACHINE)(reply("scorer")).endswith("    main()\n")


def test_six_edits_of_one_file():
    lessons = [Lesson(id=id, pool="solution", text="", expansion=1, node=1) for id in ("S1", "S2")]
    change = edits(CONTEXT, {"kernel_svr.py": reply("improve_before")}, lessons, None)(reply("improve"))
    assert change.cited == ["S2"] and change.plan.endswith("the squared log error.")
    assert change.files["kernel_svr.py"].count("TARGET_POWER") == 3
