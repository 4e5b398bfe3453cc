from dataclasses import replace

import pytest

from mars_ray.execution.machine import Machine
from mars_ray.execution.runner import Hardware
from mars_ray.loop.prompts import (
    Comparison,
    LearnFromSolution,
    Verdict,
)
from mars_ray.operators.context import Context, Result
from mars_ray.operators.debug import Debug
from mars_ray.operators.draft import (
    Decomposition,
)
from mars_ray.operators.protocol import Change
from mars_ray.operators.reading import edits
from mars_ray.problem.data.problem import RESERVED
from mars_ray.problem.facts import TaskFacts
from mars_ray.problem.protocol import Rules
from mars_ray.prompts import reading
from mars_ray.prompts.rendering import Rejection, clip, gist, render
from mars_ray.prompts.request import Attempt
from mars_ray.search.lessons import Lesson

MACHINE = Machine(name="m", sandbox="none", python="3.11.0", packages={"numpy": "2.1"}, cpus=1, memory=1)
TASK = TaskFacts(goal="Predict {{ y }}.", metric="rmse", higher_is_better=False, measured="On 20 rows.")
RULES = Rules("The rules.", "Files", "main.py", "main.py", RESERVED, ["models.txt"], [])
CONTEXT = Context(
    TASK, RULES, Hardware(MACHINE, 4, 8 * 10**9, 0), 600, network=False, hub=True, analysis="THE ANALYSIS"
)
LESSONS = [Lesson(id=f"D{n}", pool="debug", text=f"Lesson {n}.", expansion=1, node=1) for n in range(1, 21)]


@pytest.mark.parametrize(
    "reply",
    [
        '{"keep": [2]}',
        'Of {1, 2}:\n```json\n{\n "keep": [2]\n}\n```\nDone.',
        'Not {"keep": [1]} but {"keep": [2]}',
    ],
)
def test_json_is_found_among_prose(reply):
    assert reading.record(Verdict)(reply).keep == [2]


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("Two modules.", "no complete JSON"),
        ('{"modules": [{"path": "a.py", "purpose": "x"}', "malformed"),
        ('{"modules": [{"path": "../a.py", "purpose": "x"}]}', "modules.0.path"),
        ('{"modules": [{"path": "main.py", "purpose": "x"}]}', "path of its own"),
    ],
)
def test_bad_json_is_refused_with_its_reason(reply, reason):
    with pytest.raises(ValueError, match=reason):
        reading.record(Decomposition)(reply)


def test_a_change_has_a_plan_and_cites_only_what_was_shown():
    reply = "Use two.\n\n**Lessons:** D2, D99\n<<<<<<< FILE main.py\nD3 = 2\n>>>>>>> END"
    change = edits(CONTEXT, {"main.py": "D3 = 1"}, LESSONS, "main.py")(reply)
    assert change == Change("Use two.", ["D2"], {"main.py": "D3 = 2\n"})


def test_one_code_fence_stands_for_the_one_new_file_asked_for():
    assert edits(CONTEXT, {}, [], "a.py")("Here:\n```python\nx = 1\n```").files == {"a.py": "x = 1\n"}
    with pytest.raises(ValueError, match="no FILE"):
        edits(CONTEXT, {"a.py": "x = 0"}, [], "a.py")("```python\nx = 1\n```")


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("<<<<<<< FILE main.py\ndef (\n>>>>>>> END", "not be valid Python"),
        ("<<<<<<< DELETE main.py", "must be a file main.py"),
        ("<<<<<<< FILE input/train.csv\nx\n>>>>>>> END", "may not be changed"),
        ("<<<<<<< FILE submission.csv\nx\n>>>>>>> END", "may not be changed"),
        ("<<<<<<< FILE .sandbox/x\nx\n>>>>>>> END", "may not be changed"),
        ("<<<<<<< FILE models.txt\n../../etc\n>>>>>>> END", "etc"),
    ],
)
def test_code_that_could_not_run_is_refused_before_it_takes_a_slot(reply, reason):
    with pytest.raises(ValueError, match=reason):
        edits(CONTEXT, {"main.py": "x = 1"}, [], "main.py")(reply)


def debug_request(context=CONTEXT):
    files, log = {"main.py": "print('```')\n" * 50}, "first line\n" + "noise\n" * 9000 + "the error"
    return Debug(
        context, "A plan.", files, "main.py", "It failed.", log, [Attempt("A fix.", "failed")], LESSONS
    )


def test_a_prompt_states_the_machine_and_keeps_outside_text_as_text():
    system, user, reply, retry = render(debug_request(), rejection=Rejection("my reply", "the reason"))
    assert [each.role for each in (system, user, reply, retry)] == ["system", "user", "assistant", "user"]
    assert all(
        fact in system.text for fact in ("numpy 2.1", "4 CPU threads", "600 seconds", "No GPU", "{{ y }}")
    )
    assert "````\nprint('```')" in user.text and reply.text == "my reply" and "the reason" in retry.text
    machine = MACHINE.model_copy(update={"gpus": ["A100", "A100"], "gpu_packages": ["torch"]})
    assert (
        "2 x A100, usable from torch"
        in render(debug_request(replace(CONTEXT, hardware=Hardware(machine, 1, 1, 2))))[0].text
    )


def test_shrinking_drops_the_analysis_then_the_lessons_and_never_the_code():
    prompts = [
        system.text + user.text for system, user in (render(debug_request(), level) for level in range(3))
    ]
    assert ["THE ANALYSIS" in text for text in prompts] == [True, False, False]
    assert [text.count("- D") for text in prompts] == [20, 5, 0]
    assert all(
        text.count("print('```')") == 50 and "first line" in text and "the error" in text for text in prompts
    )


def test_text_is_cut_between_lines_and_sentences():
    lines = [f"line {number} ends here" for number in range(100)]
    kept = clip("\n".join(lines), 333).split("\n")
    assert len([line for line in kept if line not in lines]) == 1 and lines[-1] == kept[-1]
    assert gist("Use 0.5 of it.\nThen a long tail of words.", 30) == "Use 0.5 of it."
    assert gist("one two three four", 12) == "one two ..."


@pytest.mark.parametrize("truncation", range(3))
def test_a_lesson_prompt_credits_the_last_step_and_names_an_unrelated_best_by_its_history(truncation):
    new = Result(3, "More trees.", 0.9, 1, history=[Attempt("A forest.", "scored 1")])
    parent = Comparison(Result(1, "A forest.", 1.0, 1), "+TREES = 500", (-0.15, -0.05))
    best = Comparison(Result(2, "A network.", 0.8, 1), "-unrelated\n" * 1000, (-0.1, 0.3))

    def prompt(*comparisons):
        return render(LearnFromSolution(TASK, new, {"main.py": "code"}, *comparisons), truncation)[1].text

    step, against_best = prompt(best, parent).split("Against the best")
    assert "+TREES = 500" in step and "better, beyond noise" in step
    assert "A network." in against_best and "is within noise." in against_best
    assert "-unrelated" not in against_best and "Against the best" not in prompt(parent, parent)
    assert "### main.py" in prompt(best, None) and "nothing to compare" in prompt(None, None)
