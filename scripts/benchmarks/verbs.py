"""The seconds that each verb takes, from the command line and from Python, on a generated table.

Replies are scripted and come at once, through litellm. Solutions only read their input.
"""

import subprocess
import sys
import time

import numpy as np
import pandas as pd
from author import TwoSteps
from harness import events, mars_ray
from model_server import ModelServer


def write_orders(folder, rows):
    """Orders with 20 numbers, 5 categories and a date, and a quarter as many to predict."""
    draw, count = np.random.default_rng(rows), rows + rows // 4
    table = pd.DataFrame({f"amount_{n}": draw.normal(size=count).round(4) for n in range(19)})
    table = table.assign(**{f"kind_{n}": draw.choice(list("abcdefgh"), count) for n in range(5)})
    table["signed_up"] = np.datetime64("2020-01-01") + draw.integers(0, 900, count)
    table["x"] = draw.normal(size=count).round(4)
    table["y"] = (2 * table.x + draw.normal(size=count)).round(3)
    folder.mkdir(parents=True)
    table[:rows].to_csv(folder / "train.csv", index_label="id")
    table[rows:].drop(columns="y").to_csv(folder / "test.csv", index_label="id")
    table[rows:][["y"]].assign(y=0).to_csv(folder / "sample_submission.csv", index_label="id")
    (folder / "description.md").write_text("Predict each order's y. The metric is RMSE.")
    return folder


def measure(root, rows):
    with ModelServer(TwoSteps()) as server:
        return _measure(
            root, rows, "llm=local", f"llm.api_base={server.url}", "resources.slots=2", "task.folds=1"
        )


def _measure(root, rows, *settings):
    data, run, figures = write_orders(root / "data", rows), root / "run", {}

    def timed(name, call, *arguments):
        began = time.time()
        call(*arguments)
        figures[name] = time.time() - began
        return began

    def until_solution(name, *arguments):
        began = timed(name, mars_ray, *arguments)
        purposes = {event["key"]: event["purpose"] for event in events(run, "execution_started")}
        solutions = [
            each for each in events(run, "execution_ended") if purposes[each["execution"]] == "solution"
        ]
        figures[f"{name}_to_solution"] = (
            min(each["start"] for each in solutions if each["start"] > began) - began
        )

    def python(line):
        subprocess.run(
            [sys.executable, "-c", f"from mars_ray import api; run = api.load({str(run)!r}); {line}"],
            check=True,
        )

    timed("check", mars_ray, "check", f"task.data={data}", *settings)
    until_solution("run", "run", f"task.data={data}", *settings, "budget.nodes=1", f"run_dir={run}")
    until_solution("resume", "resume", run, "budget.nodes=2")
    timed("finish", mars_ray, "finish", run)
    timed("status", mars_ray, "status", run)
    timed("report", mars_ray, "report", run)
    timed("predict", mars_ray, "predict", run, data / "test.csv", root / "out.csv")
    timed("api_load", python, "")
    timed("api_predict", python, f"import pandas; run.predict(pandas.read_csv({str(data / 'test.csv')!r}))")
    return figures
