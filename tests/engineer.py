"""A scripted author for search=extended, whose steps are conversations."""

import numpy as np
import pandas as pd
from author import MODEL, PREDICT, TRAIN, Author, role_of

from mars_ray.solution.blocks import Command, Write, render


def run(script, gpu=False):
    return render(Command(script, gpu))


def solution(slope):
    files = {
        "model.py": MODEL.format(slope=slope),
        "main.py": TRAIN.format(size=0, extra=""),
        "predict.py": PREDICT,
    }
    return "".join(render(Write(*each)) for each in files.items())


class Engineer(Author):
    """Gives `replies` in turn, whatever step asks. One may be a function of the prompt. The last repeats."""

    def __init__(self, *replies):
        super().__init__()
        self.replies, self.heard = list(replies), []

    def __call__(self, system, user):
        if role_of(user) not in ("draft", "improve", "merge", "debug"):
            return super().__call__(system, user)
        self.heard.append(user)
        reply = self.replies.pop(0) if self.replies[1:] else self.replies[0]
        return reply(user) if callable(reply) else reply


# Prints the 8 columns that fit the labels best.
PICKING = """\
import csv
rows = list(csv.DictReader(open("input/train.csv")))
fit = {x: sum(float(row[x]) * (float(row["y"]) - 0.5) for row in rows) for x in rows[0] if x[0] == "x"}
picked = {x: 1 if fit[x] > 0 else -1 for x in sorted(fit, key=lambda x: -abs(fit[x]))[:8]}
"""
SAVING = """\
import json, os
os.mkdir("model")
json.dump(picked, open("model/picked", "w"))
"""
SUMMING = """\
import csv, json, math
picked = json.load(open("model/picked"))
with open("submission.csv", "w") as out:
    print("id,y", file=out)
    for row in csv.DictReader(open("input/test.csv")):
        total = sum(sign * float(row[x]) for x, sign in picked.items())
        print(row["id"], 1 / (1 + math.exp(-total / 4)), sep=",", file=out)
"""


def picker(by_command):
    """An author that picks features by their fit: once, by a command, or in main.py at each run."""
    predict = render(Write("predict.py", SUMMING))
    if not by_command:
        return Engineer(predict + render(Write("main.py", PICKING + SAVING)))
    pick = render(Write("_scratch/pick.py", PICKING + "print('picked =', picked)"))
    saving = render(Write("_scratch/saving.py", SAVING))
    return Engineer(
        predict + pick + saving + run("python _scratch/pick.py | cat - _scratch/saving.py > main.py"), "Done."
    )


def write_noise(folder, seed, rows=400, columns=200):
    """A task whose label has nothing to do with its features, so any answer's true AUC is 0.5."""
    draw = np.random.default_rng(seed)
    table = pd.DataFrame(draw.normal(size=(rows + 10, columns)).round(2)).add_prefix("x").rename_axis("id")
    folder.mkdir()
    table[:rows].assign(y=draw.integers(2, size=rows)).to_csv(folder / "train.csv")
    table[rows:].to_csv(folder / "test.csv")
    return folder
