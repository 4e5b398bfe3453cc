"""How often final_interval holds the true score, over seeded searches that run in this process.

    .venv/bin/python scripts/benchmark_intervals.py [SEEDS] [CASE]...

The loop, the sandbox and the scoring are real. A scripted author tries one random column after another.
The true score is that of the delivered answer on many more rows, or for a command its mean.
"""

import contextlib
import io
import random
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from mars_ray.problem.data.metrics import METRICS
from mars_ray.solution.blocks import Write, render

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from author import Author
from scripted import search

COLUMNS, NODES = 12, 8
CASES = {  # the kind of split, the metric, and the weight of the signal
    "rows-noise": ("rows", "roc_auc", 0),
    "rows-signal": ("rows", "log_loss", 1.5),
    "groups-noise": ("groups", "accuracy", 0),
    "groups-signal": ("groups", "rmse", 1.5),
    "time-noise": ("time", "mae", 0),
    "time-signal": ("time", "rmse", 1.5),
    "command-noise": ("command", "error", 0),
    "command-signal": ("command", "error", 1),
}
TRAIN = """\
import csv, os
import model
rows = list(csv.DictReader(open("input/train.csv")))
x, y = ([float(row[name]) for row in rows] for name in (f"x{int(model.SLOPE)}", "y"))
mean = sum(y) / len(y)
os.mkdir("model")
slope = sum(a * (b - mean) for a, b in zip(x, y)) / sum(a * a for a in x)
print(int(model.SLOPE), mean, slope, file=open("model/fit", "w"))
"""
PREDICT = """\
import csv
column, mean, slope = map(float, open("model/fit").read().split())
with open("submission.csv", "w") as out:
    print("id,y", file=out)
    for row in csv.DictReader(open("input/test.csv")):
        guess = mean + slope * float(row[f"x{{int(column)}}"])
        print(row["id"], {output}, sep=",", file=out)
"""
OUTPUTS = {"roc_auc": "min(0.95, max(0.05, guess))", "accuracy": "int(guess > 0.5)"}
OUTPUTS["log_loss"] = OUTPUTS["roc_auc"]


class Guesser(Author):
    def __init__(self, metric, seed):
        super().__init__()
        self.metric, self.draw = metric, random.Random(seed)

    def slope(self):
        return round(self.draw.uniform(0, COLUMNS), 6)

    def main(self, user):
        scripts = {"main.py": TRAIN, "predict.py": PREDICT.format(output=OUTPUTS.get(self.metric, "guess"))}
        return self.module(user) + "".join(render(Write(*each)) for each in scripts.items())


def make_data(folder, kind, metric, signal, draw):
    """Write a task. Returns its test rows' labels, with a row for each way that they could have come out."""
    labelled, tested, size = {"rows": (400, 6000, 1), "groups": (100, 1500, 6), "time": (140, 7, 40)}[kind]
    unit = np.repeat(np.arange(labelled + tested), size)
    x, is_test = draw.normal(size=(len(unit), COLUMNS)), unit >= labelled
    if kind == "groups":  # rows of one group are alike
        x = 0.3 * x + draw.normal(size=(labelled + tested, COLUMNS))[unit]
    shocks = draw.normal(size=(300 if kind == "time" else 1, labelled + tested)) * (kind != "rows")
    for step in (
        range(1, shocks.shape[1]) if kind == "time" else ()
    ):  # a shock lasts for days, in every series
        shocks[:, step] = 0.7 * shocks[:, step - 1] + 0.51**0.5 * shocks[:, step]
    y = signal * x[:, :4].sum(1) / 2 + shocks[:, unit] + draw.normal(size=(len(shocks), len(unit)))
    y = (y > 0) * 1 if metric in OUTPUTS else y.round(4)
    rows = pd.DataFrame(x.round(3)).add_prefix("x").assign(id=range(len(unit)), y=y[0])
    if kind != "rows":
        rows["unit"] = unit
    folder.mkdir()
    rows[~is_test].to_csv(folder / "train.csv", index=False)
    rows[is_test].drop(columns="y").to_csv(folder / "test.csv", index=False)
    return y[:, is_test]


def trial(case, seed):
    """Run one search. Returns its result, and its answer's true score."""
    kind, metric, signal = CASES[case]
    with tempfile.TemporaryDirectory() as root, contextlib.redirect_stdout(io.StringIO()):
        source, run, author = Path(root, "source"), Path(root, "run"), Guesser(metric, seed)
        usual = f"budget.nodes={NODES}", "search.modular=false", "memory.k_m=0", "search.max_in_flight=1"
        if kind == "command":
            source.mkdir()
            (source / "model.py").write_text("SLOPE = 6\n")
            (source / "eval.py").write_text(
                f"import model, random\nprint(random.gauss({signal} * model.SLOPE / 6, 0.2))\n"
            )
            task = f"task.repo={source}", "task.evaluate=python eval.py", "task.higher_is_better=false"
            result = search(author, None, run, *usual, *task)
            return result, signal * float(re.findall(r"[\d.]+", (run / "best/model.py").read_text())[0]) / 6
        truths = make_data(source, kind, metric, signal, np.random.default_rng(seed))
        split = () if kind == "rows" else (f"task.split={kind.removesuffix('s')}", "task.split_column=unit")
        result = search(author, source, run, *usual, f"task.metric={metric}", "task.folds=null", *split)
        said = np.tile(pd.read_csv(run / "submission.csv").y.to_numpy(), len(truths))[:, None]
        return result, METRICS[metric](truths.reshape(-1, 1), said, np.ones((1, len(said))))[0]


if __name__ == "__main__":
    seeds, held = range(int([*sys.argv, 25][1])), []
    print("| Case | Metric | Interval holds | Mean half-width | Mean error of final_score | of best_score |")
    print("|---|---|---|---|---|---|")
    for case in sys.argv[2:] or CASES:
        with ProcessPoolExecutor(2) as pool:
            trials = list(pool.map(trial, [case] * len(seeds), seeds))
        low, high, final, best, true = np.array(
            [[*r.final_interval, r.final_score, r.best_score, t] for r, t in trials]
        ).T
        held += list(holds := (low <= true) & (true <= high))
        errors = f"{np.mean(final - true):+.3f} | {np.mean(best - true):+.3f}"
        print(
            f"| {case} | {CASES[case][1]} | {holds.sum()} of {len(holds)} | {np.mean(high - low) / 2:.3f} | {errors} |",
            flush=True,
        )
    print(f"| all | | {sum(held)} of {len(held)}, or {np.mean(held):.1%} | | | |")
