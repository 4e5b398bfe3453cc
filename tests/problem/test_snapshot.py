from problem.builders import put

from mars_ray.problem.repository.snapshot import snapshot
from mars_ray.settings import TaskSettings


def test_a_key_in_a_file_that_the_model_cannot_edit_does_not_reach_executions(data):
    put(data, {"model.py": "", "notes.ipynb": '"the-engine-key"', "rows.csv": "1\n"})
    settings = TaskSettings(repo=data, evaluate="make score", higher_is_better=True)
    assert snapshot(settings, (), lambda text: text.replace("the-engine-key", "")).assets == ["rows.csv"]
