import pytest
from problem.builders import solve

from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.data.prepare import prepare, settle
from mars_ray.problem.data.survey import survey
from mars_ray.settings import ExecutionSettings, TaskSettings


@pytest.fixture(scope="session")
def script_sandbox():
    return Sandbox(ExecutionSettings())


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def scratch(tmp_path):
    return tmp_path / "scratch"


@pytest.fixture
def look(data, scratch):
    return lambda **settings: survey(TaskSettings(**{"data": data, "sealed_share": 0, **settings}), scratch)


@pytest.fixture
def make(look, scratch, script_sandbox):
    """Prepares the task in `data`. `proposal` changes the guess, as the model would."""

    def make(proposal=None, node_seconds=10, scorer_source=None, **settings):
        found = look(**settings)
        decisions = settle(found, found.guess.model_copy(update=proposal))
        return prepare(
            found, decisions, script_sandbox, scratch, node_seconds=node_seconds, scorer=scorer_source
        )

    return make


@pytest.fixture
def attempt(scratch):
    """Scores predict(row) on every view of a task."""
    return lambda task, predict: task.score(
        [solve(view.build(scratch), predict) for view in (*task.views, task.ahead) if view]
    )
