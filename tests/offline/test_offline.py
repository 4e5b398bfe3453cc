"""The offline model's replies go through the real parsers, and the code in them is run."""

import asyncio
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from mars_ray.execution.machine import Machine
from mars_ray.execution.runner import Hardware
from mars_ray.llm.model import Call, Fault, load_model
from mars_ray.loop.prompts import (
    Comparison,
    DebugLesson,
    Explore,
    FamilyList,
    LearnFromRepair,
    LearnFromSolution,
    ListFamilies,
    Review,
    SolutionLesson,
    Verdict,
)
from mars_ray.offline.drafts import FAMILIES
from mars_ray.operators.context import Context, Digest, Repair, Result
from mars_ray.operators.debug import Debug
from mars_ray.operators.draft import (
    Decompose,
    Decomposition,
    Draft,
    ProposeIdea,
    WriteCheck,
    WriteMain,
    WriteModule,
)
from mars_ray.operators.improve import Improve
from mars_ray.problem.data.prepare import prepare
from mars_ray.problem.data.prompts import Decide, WriteScorer
from mars_ray.problem.data.survey import survey
from mars_ray.problem.facts import Decisions, Layout, TaskFacts
from mars_ray.prompts.request import Attempt
from mars_ray.search.lessons import Lesson, citations
from mars_ray.settings import LlmSettings, TaskSettings
from mars_ray.solution.blocks import parse
from mars_ray.solution.edits import apply
from mars_ray.solution.files import diff, fingerprint

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

MODEL = load_model(LlmSettings(client="mars_ray.offline.OfflineModel", model="offline"))
MACHINE = Machine(name="m", sandbox="none", python="3.11", packages={}, cpus=1, memory=10**9)
ODD = 'it\'s "$x" \\ {y}'  # a column's name is data, whatever it holds
TEST_ROWS = 40


def answer(request):
    reply = asyncio.run(MODEL.complete(Call("offline", [], request=request)))
    return reply if isinstance(reply, Fault) else reply.text


def edited(files, request):
    return apply(files, parse(answer(request))[1])


def context_for(prediction="number", targets=(ODD,), classes=(), rows=2000, **facts):
    outputs = classes if prediction == "probabilities" else targets
    layout = Layout(
        train="train.csv", test="test.csv", id_column="id", targets=targets, outputs=outputs,
        prediction=prediction, classes=classes, train_rows=rows, test_rows=TEST_ROWS,
    )  # fmt: skip
    usual = {"goal": "", "metric": "rmse", "higher_is_better": False, "measured": "", "layout": layout}
    return Context(TaskFacts(**usual | facts), None, Hardware(MACHINE, 1, 10**9, 0), 15, False, False)


def draft(context, family="linear", modular=True):
    idea = answer(ProposeIdea(context, family, [], [], baseline=True))
    files = {}
    if modular:
        modules = Decomposition.model_validate_json(answer(Decompose(context, idea))).modules
        for module in modules:
            files = edited(files, WriteModule(context, idea, modules, module, files, []))
        files = edited(files, WriteCheck(context, files, 10))
    return edited(files, WriteMain(context, idea, files, []))


def improvement(context, files, seed=0, siblings=(), lessons=()):
    return Improve(context, files, Result(1, "", 1.0, 1.0), 1.0, siblings, None, lessons, seed=seed)


def repair(context, files, problem, log="", plan="", lessons=()):
    return Debug(context, plan, files, "main.py", problem, log, [], lessons)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "input").mkdir()
    monkeypatch.chdir(tmp_path)
    with threadpool_limits(1):
        yield tmp_path


def table(rows):
    chance = np.random.default_rng(0)
    x = chance.uniform(0, 3, rows + TEST_ROWS)
    columns = {
        "id": [f"{n:05}" for n in range(len(x))],
        "x": x,
        "gaps": np.where(chance.random(len(x)) < 0.3, np.nan, chance.random(len(x))),
        "empty": np.nan,
        "colour": chance.choice(["red", "NA", ""], len(x)),
    }
    return pd.DataFrame(columns), x


def save(data, context):
    """Writes input/, and returns the answers."""
    layout, train, test = context.task.layout, data[:-TEST_ROWS], data[-TEST_ROWS:]
    train.to_csv("input/train.csv", index=False)
    test.drop(columns=layout.targets).to_csv("input/test.csv", index=False)
    sample = test[["id"]].assign(**dict.fromkeys(layout.outputs, 0))
    sample.to_csv("input/sample_submission.csv", index=False)
    return test.reset_index(drop=True)


def submission():
    return pd.read_csv("submission.csv", dtype={"id": str}, keep_default_na=False)


def run(files):
    """A single-file solution, in this process: starting Python and scikit-learn takes seconds."""
    for script in ("main.py", "predict.py"):
        exec(files[script], {"__name__": "__main__"})
    return submission()


@pytest.mark.parametrize("modular", [True, False])
def test_a_draft_in_one_reply_is_the_same_solution_and_repeats_no_sibling(modular):
    def in_one_reply(*tried):
        return edited({}, Draft(context_for(), "linear", Digest(tried, 0, 0), [], True, modular))

    by_steps = {
        name: text for name, text in draft(context_for(), modular=modular).items() if name != "check.py"
    }
    assert in_one_reply() == by_steps
    assert (
        "MODELS = [linear, "
        in in_one_reply(Attempt("Not written yet: linear: Ridge", "in progress"))["main.py"]
    )


def test_whole_numbers_that_recur_are_also_read_as_ids(folder):
    chance = np.random.default_rng(0)
    shops, worth = chance.integers(0, 500, 8000 + TEST_ROWS), chance.normal(size=500)
    context = context_for(targets=["y"])
    truth = save(pd.DataFrame({"id": range(len(shops)), "shop": shops, "y": worth[shops]}), context)
    assert np.corrcoef(run(draft(context, modular=False))["y"], truth["y"])[0, 1] > 0.95


def test_a_modular_solution_passes_its_check_and_takes_another_model(folder):
    context, (data, x) = context_for(), table(200)
    truth = save(data.assign(**{ODD: 10 * x}), context)
    files = draft(context)
    lesson = Lesson(id="S1", pool="solution", text="Repeat: add boosting.", expansion=1, node=1)
    files = edited(files, improvement(context, files, lessons=[lesson]))
    for path, text in files.items():
        (folder / path).write_text(text)
    printed = b""
    for script in ("check.py", "main.py", "predict.py"):
        printed += subprocess.check_output([sys.executable, script], env={"OMP_NUM_THREADS": "1"})
    assert b"linear + boosting" in printed
    assert list(submission()["id"]) == list(truth["id"])
    assert (submission()[ODD] - truth[ODD]).abs().mean() < 1


@pytest.mark.parametrize("family", sorted({*FAMILIES} - {"seasonal"}))
def test_every_family_learns_numbers_and_classes(folder, family):
    data, x = table(400)
    context = context_for(targets=["a", "b"], metric="rmsle")
    truth = save(data.assign(a=np.exp(x), b=-x), context)
    made = run(draft(context, family, modular=False))
    assert min(made[name].corr(truth[name]) for name in "ab") > 0.9

    context = context_for("probabilities", ["y"], ["high", "unseen", "low"])
    truth = save(data.assign(y=np.where(x > 1.5, "high", "low")), context)
    made = run(draft(context, family, modular=False)).drop(columns="id")
    assert np.allclose(made.sum(axis=1), 1)
    assert (made.idxmax(axis=1) == truth["y"]).mean() > 0.8


@pytest.mark.parametrize("family", sorted({*FAMILIES} - {"seasonal"}))
@pytest.mark.parametrize("rows", [1, 3])
def test_a_handful_of_rows_is_enough(folder, family, rows):
    data, x = table(rows)
    data["note"] = [f"some words and number {n}" for n in data.index]
    for prediction, y in (("number", x), ("label", data.index)):
        context = context_for(prediction, ["y"])
        save(data.assign(y=y), context)
        assert np.isfinite(run(draft(context, family, modular=False))["y"]).all()


def test_text_is_found_by_exploring_and_labels_stay_text(folder, capsys):
    data, x = table(100)
    words = [f"message {n} is about {'cats' if value > 2 else 'dogs'}" for n, value in enumerate(x)]
    data = data[["id"]].assign(words=words, y=np.where(x > 2, "NA", "007"))
    context = context_for("label", ["y"], metric="macro_f1")
    truth = save(data, context)
    exec(edited({}, Explore(context))["explore.py"], {})
    context = replace(context, analysis=capsys.readouterr().out)
    families = FamilyList.model_validate_json(answer(ListFamilies(context))).families
    [margin] = [family for family in families if "support-vector" in family]
    assert list(run(draft(context, margin, modular=False))["y"]) == list(truth["y"])

    context = context_for("probability", ["y"], ["007", "NA"])
    assert list(run(draft(context, modular=False))["y"] > 0.5) == list(truth["y"] == "NA")


def test_a_dated_table_is_forecast_from_its_calendar_and_latest_level(folder):
    hours = pd.date_range("2020-01-01", periods=600, freq="h")
    data = pd.DataFrame({"id": hours, "y": 20.0 * (hours.hour == 8) + np.arange(600) / 50})
    context = context_for(targets=["y"], split="time")
    truth = save(data, context)
    assert (run(draft(context, "boosting", modular=False))["y"] - truth["y"]).abs().max() < 2


def test_ideas_are_not_repeated():
    tried = []
    for _ in range(8):
        tried.append(Attempt(answer(ProposeIdea(context_for(), "forest", tried, [], False)), "failed"))
    assert len({attempt.plan for attempt in tried}) == 8


@pytest.mark.parametrize("modular", [True, False])
def test_siblings_all_differ_even_with_one_seed(modular):
    context, siblings = context_for(), []
    files = draft(context, "kernel", modular)
    seen = {fingerprint(files)}
    for _ in range(12):
        request = improvement(context, files, siblings=list(siblings))
        assert answer(request) == answer(request)
        plan, edits = parse(answer(request))
        seen.add(fingerprint(apply(files, edits)))
        siblings.append(Attempt(plan, "in progress"))
    assert len(seen) == 13


def test_every_improvement_changes_the_predictions(folder):
    context, (data, x), siblings = context_for(targets=["y"]), table(120), []
    data["tail"] = np.where(data.index == 5, -50, x)
    data["colour"] = ["rare"] * 3 + ["rarer"] * 2 + ["few"] * 6 + ["most"] * (len(data) - 11)
    save(data.assign(y=x**2 + data["gaps"].fillna(0)), context)
    files = draft(context, modular=False)
    before = run(files)["y"]
    while (reply := parse(answer(improvement(context, files, siblings=siblings))))[1]:
        assert not np.array_equal(run(apply(files, reply[1]))["y"], before), reply[0]
        siblings.append(Attempt(reply[0], "scored 1"))
    assert len(siblings) > 10


def lesson_from(context, before, after, score, interval, held=()):
    comparison = Comparison(Result(1, "", 1.0, 1), diff(before, after), interval)
    request = LearnFromSolution(context.task, Result(2, "", score, 1), after, comparison, comparison, held)
    return SolutionLesson.model_validate_json(answer(request)).rule


@pytest.mark.parametrize("seed", [0, 3, 6])
def test_what_was_measured_is_repeated_or_avoided_and_cited(seed):
    context = context_for()
    files = draft(context, "boosting")
    after = edited(files, improvement(context, files, seed))
    assert lesson_from(context, files, after, 0.9, (-0.3, 0.1)) is None
    for score, interval, next_seed in ((0.9, (-0.15, -0.05), seed + 99), (1.1, (0.05, 0.15), seed)):
        rule = lesson_from(context, files, after, score, interval)
        lessons = [Lesson(id="S7", pool="solution", text=f"It did something. {rule}", expansion=2, node=2)]
        assert lesson_from(context, files, after, score, interval, held=lessons) is None
        prose, edits = parse(answer(improvement(context, files, next_seed, lessons=lessons)))
        assert (apply(files, edits) == after) == (score < 1)
        assert citations(prose, lessons) == ["S7"]


def test_a_change_off_the_best_branch_is_judged_against_its_parent():
    best = Comparison(Result(1, "", 0.5, 1), "", (0.3, 0.5))
    parent = Comparison(Result(2, "", 1.0, 1), "", (-0.15, -0.05))
    result = Result(3, "Change: add forest to the average.", 0.9, 1)
    lesson = answer(LearnFromSolution(context_for().task, result, {}, best, parent))
    assert SolutionLesson.model_validate_json(lesson).rule == "Repeat: add forest."


def test_three_tries_differ_even_where_a_lesson_is_clear():
    context = context_for()
    files = draft(context)
    lessons = [Lesson(id="S1", pool="solution", text="Repeat: add forest.", expansion=1, node=1)]
    assert len({answer(improvement(context, files, seed, lessons=lessons)) for seed in (7, 8, 9)}) == 2


def test_a_class_with_two_spellings_is_one_class(folder):
    context, (data, x) = context_for("probability", ["y"], ["0", "1"]), table(100)
    save(data.assign(y=np.where(x < 1.5, "0", np.where(data.index % 3, "1.0", "1"))), context)
    assert ((run(draft(context, modular=False))["y"] > 0.5) == (x[-TEST_ROWS:] > 1.5)).mean() > 0.8


def test_a_task_with_a_file_per_row_is_refused(folder):
    for name in ("cat/a", "cat/b", "cat/c", "dog/d", "dog/e", "dog/f"):
        for copy in range(5):
            (path := folder / "pets/train" / f"{name}{copy}.png").parent.mkdir(parents=True, exist_ok=True)
            path.write_text(path.name)
    found = survey(TaskSettings(data=folder / "pets"), folder / "scratch")
    facts = prepare(found, found.guess, None, folder / "scratch", node_seconds=15).facts
    fault = answer(Explore(replace(context_for(), task=facts)))
    assert fault.kind == "fatal"
    assert "images" in fault.message


def test_the_review_drops_what_is_held_or_said_twice():
    held = [Lesson(id="S1", pool="solution", text="It scored 3. Repeat: add forest.", expansion=1, node=1)]
    candidates = ["It scored 4. Repeat: add forest.", "Avoid: add forest.", "Took 3 s.", "Took 14 s."]
    review = Review(context_for().task, held, candidates)
    assert Verdict.model_validate_json(answer(review)).keep == [2, 3]


@pytest.mark.parametrize(
    ("problem", "log", "line"),
    [
        ("It was killed at the time limit of 15 seconds.", "", "+BOOSTING_ROUNDS = 200"),
        ("It used too much memory.", "", "+MAX_ROWS = 666"),
        ("submission.csv has values that are not finite.", "", "+LOG_TARGET = False"),
        (
            "It exited with status 1.",
            '  File "boosting.py", line 9, in boosting\nValueError',
            "+MODELS = [linear]",
        ),
    ],
)
def test_a_repair_fits_the_problem(problem, log, line):
    context = context_for(metric="rmsle")
    files = draft(context, "boosting")
    changed = diff(files, edited(files, repair(context, files, problem, log))).split("\n")
    assert line in [each.partition("  #")[0] for each in changed]


def test_a_repair_that_failed_is_avoided_and_an_unknown_problem_gets_no_edit():
    context, problem = context_for(), "It ran past its time limit."
    files = draft(context, "boosting")
    diagnosis, first = parse(answer(repair(context, files, problem)))
    lesson = DebugLesson.model_validate_json(
        answer(LearnFromRepair(context.task, Repair(problem, "", diagnosis, "", problem)))
    )
    lessons = [Lesson(id="D1", pool="debug", text=lesson.remedy, expansion=1, node=1)]
    prose, second = parse(answer(repair(context, files, problem, lessons=lessons)))
    assert second not in ([], first)
    assert citations(prose, lessons) == ["D1"]
    assert parse(answer(repair(context, files, "It exited.", "No module named 'sklearn'")))[1] == []


def test_in_a_users_repository_a_constant_stays_within_its_range():
    context, files = (
        context_for(layout=None, command="python eval.py"),
        {"a.py": "DROP = 0.5  # tune: 0.45 to 0.6\n"},
    )
    found = {edited(files, improvement(context, files, seed))["a.py"].split()[2] for seed in range(12)}
    assert found == {"0.45", "0.6"}


def test_in_a_users_repository_only_constants_of_unprotected_code_vary():
    context = context_for(layout=None, command="python eval.py", protected=["eval.py", "data"])
    files = {
        "eval.py": "limit = 5\n",
        "data/split.json": '{"share": 0.2}',
        "config.json": '{"rate": 1e-5, "date": "2020-01-01"}',
        "model.py": 'seed = 1\r\n# was = 3\r\nnote = "n = 4"\r\nfit(depth=8)\r\nfit(depth=8)\r\n',
    }
    changed = set()
    for seed in range(30):
        after = edited(files, improvement(context, files, seed))
        [path] = [path for path in files if after[path] != files[path]]
        changed.add(path)
        assert after["model.py"].startswith('seed = 1\r\n# was = 3\r\nnote = "n = 4"\r\n')
        assert 0 < json.loads(after["config.json"])["rate"] < 1e-4
    assert changed == {"config.json", "model.py"}


def test_a_constant_that_broke_a_users_code_is_moved_halfway_back():
    context, files = context_for(layout=None, command="python eval.py"), {"model.py": "size = 100\n"}
    plan, edits = parse(answer(improvement(context, files)))
    broken = apply(files, edits)
    repaired = edited(broken, repair(context, broken, "It exited with status 1.", plan=plan))
    assert int(repaired["model.py"].split()[-1]) == round((100 + int(broken["model.py"].split()[-1])) / 2)


def test_it_keeps_the_guess_and_says_what_it_has_no_rules_for():
    guess = Decisions(metric="rmse", higher_is_better=False, split="random")
    assert Decisions.model_validate_json(answer(Decide("", "", guess, []))) == guess
    for request in (
        WriteScorer("", "", guess, MACHINE),
        ListFamilies(context_for(layout=None)),
    ):
        assert answer(request).kind == "fatal"
        assert "no rules for" in answer(request).message
