"""A scripted author for ModelServer, and a tiny task that its solutions solve with the standard library.

The task is y = 2x + noise. A solution predicts SLOPE * x, so its score follows from one constant.
"""

import itertools
import json
import random
import re
import threading
import time

from mars_ray.solution.blocks import Replace, Write, render

# The words by which each role's prompt is known.
ROLES = {
    "ping": "Reply with OK",
    "decide": "Decide the metric",
    "splitter": "FILE layout.py",
    "scorer": "FILE score.py",
    "explore": "Write `explore.py`",
    "families": '{"families"',
    "draft": "Write a new solution in this family",
    "idea": "Propose the idea",
    "decompose": '{"modules"',
    "check": "Write `check.py`",
    "main": "FILE block for `main.py`",
    "module": "complete and ready to run",
    "improve": "Make the one change",
    "debug": "Find the cause and repair it",
    "findings": '{"findings"',
    "solution_lesson": '{"change"',
    "debug_lesson": '{"cause"',
    "review": '{"keep"',
}

MAIN = """\
import csv, os, time
import model

print("GPUs:", os.environ["CUDA_VISIBLE_DEVICES"])
print("step " * 350)  # long enough to be worth an analysis
{extra}
time.sleep({seconds})
with open("input/test.csv") as test, open("submission.csv", "w") as out:
    out.write("id,y\\n")
    for row in csv.DictReader(test):
        out.write(f"{{row['id']}},{{model.predict(float(row['x']))}}\\n")
"""
MODEL = "SLOPE = {slope}\n\n\ndef predict(x):\n    return SLOPE * x\n"


# The same in two steps. Training notes what it can see, and saves a model of SIZE bytes more.
TRAIN = """\
import csv, json, os
import model
rows = list(csv.DictReader(open("input/train.csv")))
os.makedirs("model", exist_ok=True)
json.dump({{"slope": model.SLOPE, "rows": len(rows), "saw": sorted(os.listdir("input"))}}, open("model/fit.json", "w"))
open("model/padding", "wb").write(bytes({size}))
{extra}
"""
PREDICT = """\
import csv, json, os
slope = json.load(open("model/fit.json"))["slope"]
print("predict.py sees", sorted(os.listdir("input")))
with open("input/test.csv") as test, open("submission.csv", "w") as out:
    out.write("id,y\\n")
    for row in csv.DictReader(test):
        out.write(f"{row['id']},{slope * float(row['x'])}\\n")
"""


def write_task(folder, rows=200):
    folder.mkdir(parents=True)
    generator = random.Random(0)
    xs = [round(generator.uniform(-5, 5), 3) for _ in range(rows + 30)]
    train = [f"{i:05},{x},{2 * x + generator.gauss(0, 1):.3f}\n" for i, x in enumerate(xs[:rows])]
    (folder / "description.md").write_text("Predict `y`. The measure is root mean squared error.\n")
    (folder / "train.csv").write_text("id,x,y\n" + "".join(train))
    (folder / "test.csv").write_text("id,x\n" + "".join(f"{i:05},{xs[i]}\n" for i in range(rows, len(xs))))
    (folder / "sample_submission.csv").write_text(
        "id,y\n" + "".join(f"{i:05},0\n" for i in range(rows, len(xs)))
    )
    return folder


def role_of(user):
    if "## A second solution" in user:
        return "merge"
    if "Improve this solution" in user:  # in a conversation
        return "improve"
    return next(role for role, words in ROLES.items() if words in user)


class Author:
    """Answers every role. A test overrides the methods that it cares about."""

    def __init__(self, seconds=0.0, latency=0.0, extra=""):
        self.seconds, self.latency, self.extra = seconds, latency, extra
        self.prompts = []
        self._numbers, self._random, self._lock = itertools.count(1), random.Random(0), threading.Lock()

    def __call__(self, system, user):
        time.sleep(self.latency)
        with self._lock:
            self.prompts.append((role_of(user), user))
            return getattr(self, role_of(user))(user)

    def asked(self, role):
        return [user for name, user in self.prompts if name == role]

    def slope(self):
        return round(self._random.uniform(1, 3), 9)

    def cite(self, user):
        return f"Lessons: {', '.join(re.findall(r'^- ([SD][0-9]+):', user, re.M)[:2]) or 'none'}\n"

    def set_slope(self, user, slope):
        line = re.search(r"^SLOPE = .*$", user, re.M)[0]
        return render(Replace("model.py", line, f"SLOPE = {slope}"))

    def ping(self, user):
        return "OK"

    def decide(self, user):
        return re.search(r"^\{.*\}$", user, re.M)[0]

    def explore(self, user):
        return render(Write("explore.py", "print(len(open('input/train.csv').readlines()) - 1, 'rows')"))

    def families(self, user):
        return json.dumps({"families": ["lines", "steeper lines", "flatter lines"]})

    def draft(self, user):
        return self.idea(user) + self.main(user)

    def idea(self, user):
        return f"Fit line number {next(self._numbers)} through the origin.\n" + self.cite(user)

    def decompose(self, user):
        return json.dumps({"modules": [{"path": "model.py", "purpose": "predict(x)"}]})

    def module(self, user):
        return render(Write("model.py", MODEL.format(slope=self.slope())))

    def check(self, user):
        return render(Write("check.py", "import model\nassert callable(model.predict)"))

    def main(self, user):
        main = render(Write("main.py", MAIN.format(seconds=self.seconds, extra=self.extra)))
        return main if "### model.py" in user else self.module(user) + main

    def improve(self, user):
        slope = self.slope()
        return f"Set the slope to {slope}.\n" + self.cite(user) + self.set_slope(user, slope)

    def merge(self, user):
        return self.improve(user)

    def debug(self, user):
        return "The slope was not a number.\n" + self.cite(user) + self.set_slope(user, self.slope())

    def findings(self, user):
        return json.dumps({"findings": "The log shows nothing of use."})

    def solution_lesson(self, user):
        rule = f"Try slopes near 2 (note {next(self._numbers)})."
        return json.dumps({"change": "Another slope.", "effect": "The error moved.", "rule": rule})

    def debug_lesson(self, user):
        return json.dumps({"cause": "The slope was not a number.", "remedy": "A TypeError in predict."})

    def review(self, user):
        return json.dumps({"keep": [int(number) for number in re.findall(r"^(\d+)\. ", user, re.M)]})


class TwoSteps(Author):
    size = 0

    def main(self, user):
        scripts = {"main.py": TRAIN.format(size=self.size, extra=self.extra), "predict.py": PREDICT}
        return ("" if "### model.py" in user else self.module(user)) + "".join(
            render(Write(*each)) for each in scripts.items()
        )
