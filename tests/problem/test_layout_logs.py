"""Layout scripts for a dated log and for lines of text, and the slips that they invite."""

import random

import pytest
from problem.builders import put

from mars_ray.errors import ScriptRejected
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.scripted.prepare import Preparer
from mars_ray.settings import TaskSettings

START = '''"""Notes."""
METRIC, HIGHER_IS_BETTER, KEYS, PREDICTION, SAMPLE, HORIZON = "rmse", False, ["id"], "number", None, 3

def rows(data, name):
    return [line.split(",") for line in (data / name).read_text().splitlines()]

def write(path, rows):
    path.write_text("".join(",".join(map(str, row)) + "\\n" for row in rows))

def ask(out, ids):
    write(out / "sample_submission.csv", [("id", "y"), *((id, 0) for id in ids)])
'''
LOG = """
TEST, UNLINKED = ["log.csv"], {"*.txt": "of no use"}

def units(data):
    return [{"id": day, "time": day} for day in sorted({row[0] for row in rows(data, "log.csv")[1:]})]

def write_train(data, ids, out):
    header, *log = rows(data, "log.csv")
    write(out / "log.csv", [header, *(row for row in log if min(ids) <= row[0] <= max(ids))])

def write_test(data, ids, out, answers):
    header, *log = rows(data, "log.csv")
    write(out / "history.csv", [header, *(row for row in log if row[0] < min(ids))])
    asked = [(f"{day}_{shop}", y, day) for day, shop, y in log if day in ids]
    ask(out, [row[0] for row in asked])
    write(answers, [("id", "y", "_unit"), *asked])

def write_new(data, out):
    write(out / "history.csv", rows(data, "log.csv"))
    ask(out, [f"2024-01-{day}_{shop}" for day in (29, 30, 31) for shop in "ab"])
"""
LINES = """
TEST, UNLINKED = ["new.txt"], {"log.csv": "of no use"}

def units(data):
    return [{"id": n, "content": row[0]} for n, row in enumerate(rows(data, "old.txt"))]

def write_train(data, ids, out):
    for name in ("old.txt", "values.txt"):
        write(out / name, [rows(data, name)[int(id)] for id in ids])

def write_test(data, ids, out, answers):
    write(out / "new.txt", [rows(data, "old.txt")[int(own)] for own in ids])
    ask(out, range(len(ids)))
    write(answers, [("id", "y", "_unit"), *((n, rows(data, "values.txt")[int(u)][0], u) for n, u in enumerate(ids))])

def write_new(data, out):
    write(out / "new.txt", rows(data, "new.txt"))
    ask(out, range(len(rows(data, "new.txt"))))
"""


@pytest.mark.parametrize(
    ("script", "right", "wrong", "reason"),
    [
        (
            LOG,
            "row[0] < min(ids)",
            "row[0] <= min(ids)",
            "write_test gives solutions rows of the withheld times",
        ),
        (LOG, "<= max(ids)", "<= max(ids)[:8] + str(int(max(ids)[8:]) + 1)", "leaves other units in log.csv"),
        (LINES, "[int(id)]", "[int(id) - 1]", "leaves the content of units that were not asked for"),
        (LINES, "for own in ids", "for own in sorted(ids)", "is not that of its `_unit`"),
    ],
    ids=range(4),
)
def test_a_slip_is_refused_and_the_right_script_is_not(
    data, scratch, script_sandbox, script, right, wrong, reason
):
    draw = random.Random(0)
    log = [f"2024-01-{day:02},{shop},{draw.randrange(999)}\n" for day in range(1, 29) for shop in "ab"]
    lines = {
        name: "".join(f"{draw.random()}\n" for _ in range(80))
        for name in ("old.txt", "values.txt", "new.txt")
    }
    put(data, lines | {"log.csv": "day,shop,y\n" + "".join(log)})
    preparer = Preparer(TaskSettings(data=data), "", DataFiles(data, scratch), script_sandbox, 600)
    assert preparer.prepare({"layout.py": START + script}).refit_views
    with pytest.raises(ScriptRejected, match=reason):
        preparer.prepare({"layout.py": START + script.replace(right, wrong)})
