"""A task in no built-in layout, with its layout script, a scorer and a solution.

Each take is a folder with a signal for two bands. The submission has a row for each take and band, whose level is
about twice the signal. marks.csv annotates the training takes alone, and bands.csv is a lookup table.
"""

import random

from author import Author

from mars_ray.solution.blocks import Replace, Write, render

LAYOUT = '''\
"""A unit is one take. Levels are in labels.csv."""
import csv, os, shutil
from helpers import copy_rows, link

METRIC, HIGHER_IS_BETTER = "rmse", False
KEYS, PREDICTION = ["row"], "number"
SAMPLE, TEST, SHARED = "sample_submission.csv", ["test"], ["bands.csv"]


def write(path, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(rows)


def units(data):
    return [{"id": path.name, "file": path} for path in sorted((data / "train").iterdir())]


def write_train(data, ids, out):
    for name in ("labels.csv", "marks.csv"):
        copy_rows(data / name, out / name, "take", ids)
    for take in ids:
        link(data / "train" / take, out / "train" / take)


def write_sample(takes, out):
    write(out / "sample_submission.csv", [("row", "level"), *((f"{t}_{b}", 0) for t in takes for b in "ab")])


def write_test(data, ids, out, answers):
    levels = {(take, band): level for take, band, level in csv.reader(open(data / "labels.csv"))}
    for take in ids:
        link(data / "train" / take, out / "test" / take)
    write_sample(ids, out)
    write(answers, [("row", "level", "_unit"), *((f"{t}_{b}", levels[t, b], t) for t in ids for b in "ab")])


def write_new(data, out):
    link(data / "test", out / "test")
    write_sample(sorted(os.listdir(data / "test")), out)
'''
SCORER = """\
import csv

truth, given = ([float(row["level"]) for row in csv.DictReader(open(n))] for n in ("answers.csv", "submission.csv"))
print(max(abs(a - b) for a, b in zip(truth, given)))
"""
TRAIN = """\
import json, os, model
os.makedirs("model", exist_ok=True)
json.dump({"slope": model.SLOPE, "takes": os.listdir("input/train")}, open("model/fit.json", "w"))
"""
PREDICT = """\
import csv, json
slope = json.load(open("model/fit.json"))["slope"]
bands = [row["band"] for row in csv.DictReader(open("input/bands.csv"))]
with open("submission.csv", "w") as out:
    out.write("row,level\\n")
    for row in list(csv.DictReader(open("input/sample_submission.csv")))[::-1]:
        take, band = row["row"].split("_")
        signal = open(f"input/test/{take}/signal.txt").read().split()[bands.index(band)]
        out.write(f"{row['row']},{slope * float(signal)}\\n")
"""


def changed(*pairs, more=""):
    """The layout script, with each of these texts replaced by the next."""
    script = LAYOUT
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in script, old
        script = script.replace(old, new)
    return script + more


def write_recordings(folder, count=120, tested=10):
    """Returns the signal of each row of the submission, in the sample's order."""
    draw, labels, signals = random.Random(0), ["take,band,level"], {}
    takes = [f"t{number}" for number in draw.sample(range(10_000, 99_999), count + tested)]
    for place, take in enumerate(takes):
        own = [round(draw.uniform(1, 9), 2) for _ in "ab"]
        path = folder / ("train" if place < count else "test") / take / "signal.txt"
        path.parent.mkdir(parents=True)
        path.write_text(" ".join(map(str, own)))
        for band, signal in zip("ab", own, strict=True):
            if place < count:
                labels.append(f"{take},{band},{2 * signal + draw.choice((-1, 1)):.2f}")
            else:
                signals[f"{take}_{band}"] = signal
    tables = {
        "labels.csv": labels,
        "marks.csv": ["take,mark", *(f"{take},NA" for take in takes[:count:2])],
        "bands.csv": ["band,hertz", "a,50", "b,400"],
        "sample_submission.csv": ["row,level", *(f"{row},0" for row in signals)],
        "description.md": ["Predict the level of each take in both bands. The metric is RMSE."],
    }
    for name, lines in tables.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    return signals


LEAKY = 'copy_rows(data / name, out / name, "take", ids)', "link(data / name, out / name)"


class Layer(Author):
    """Its first script leaks, and it mends that with an edit."""

    def splitter(self, user):
        if "It was refused" in user:
            return render(Replace("layout.py", *LEAKY[::-1]))
        return render(Write("layout.py", changed(*LEAKY, '"rmse"', '"worst"'))) + render(
            Write("score.py", SCORER)
        )

    def explore(self, user):
        return render(Write("explore.py", "import os; print(sorted(os.listdir('input')))"))

    def main(self, user):
        return self.module(user) + render(Write("main.py", TRAIN)) + render(Write("predict.py", PREDICT))

    def slope(self):
        return 2 + next(self._numbers) * 1e-9
