"""Time the script route on a generated task, with a fixed layout script in the place of a model's.

    .venv/bin/python scripts/benchmark_layout.py [FILES [TABLE_MB]]

Each recording has a file of 1 kB, and many rows in one table of pulses. The time runs from a fresh process to the
saved task and the search's view: the rules' attempt, the preview, every part and every check. Memory is the peak
of the resident sizes of that process and its scripts, summed every 50 ms.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

LAYOUT = '''\
"""A unit is one recording."""
import csv, os
from helpers import copy_rows, link

METRIC, HIGHER_IS_BETTER, KEYS, PREDICTION = "rmse", False, ["row"], "number"
SAMPLE, TEST = "sample_submission.csv", ["test", "test_pulses.csv"]


def labels(data):
    return {row["recording"]: row for row in csv.DictReader(open(data / "train.csv"))}


def write_sample(ids, out):
    rows = "".join(f"{id}_{side},0\\n" for id in ids for side in ("left", "right"))
    (out / "sample_submission.csv").write_text("row,level\\n" + rows)


def units(data):
    return ({"id": id, "file": f"train/{id}.dat"} for id in labels(data))


def write_part(data, ids, out, part):
    copy_rows(data / "train_pulses.csv", out / f"{part}_pulses.csv", "recording", ids)
    for id in ids:
        link(f"{data}/train/{id}.dat", f"{out}/{part}/{id}.dat")


def write_train(data, ids, out):
    write_part(data, ids, out, "train")
    copy_rows(data / "train.csv", out / "train.csv", "recording", ids)


def write_test(data, ids, out, answers):
    write_part(data, ids, out, "test")
    write_sample(ids, out)
    known = labels(data)
    rows = "".join(f"{id}_{side},{known[id][side]},{id}\\n" for id in ids for side in ("left", "right"))
    answers.write_text("row,level,_unit\\n" + rows)


def write_new(data, out):
    for name in TEST:
        link(data / name, out / name)
    write_sample(sorted(name[:-4] for name in os.listdir(data / "test")), out)
'''


def make_task(folder: Path, count: int, megabytes: int) -> None:
    """A tenth of the files are test data, with a table of their own beside the one of `megabytes`."""
    draw = random.Random(0)
    ids = [f"r{number:07}" for number in range(count)]
    train, test = ids[: count * 9 // 10], ids[count * 9 // 10 :]
    pool = [",".join(f"{draw.gauss(0, 1):.4f}" for _ in range(12)) for _ in range(20_000)]
    each = megabytes * 10**6 // len(train) // (len(pool[0]) + 10) + 1
    for part, own in (("train", train), ("test", test)):
        (folder / part).mkdir()
        with open(folder / f"{part}_pulses.csv", "w") as pulses:
            pulses.write(f"recording,{','.join('abcdefghijkl')}\n")
            for name in own:
                (folder / part / f"{name}.dat").write_bytes(draw.randbytes(1000))
                pulses.writelines(f"{name},{row}\n" for row in draw.choices(pool, k=each))
    labels = "".join(f"{name},{draw.random():.3f},{draw.random():.3f}\n" for name in train)
    (folder / "train.csv").write_text("recording,left,right\n" + labels)
    rows = "".join(f"{name}_{side},0\n" for name in test for side in ("left", "right"))
    (folder / "sample_submission.csv").write_text("row,level\n" + rows)
    (folder / "description.md").write_text("Predict each recording's two levels. The metric is RMSE.")


def prepare_once(root: Path) -> None:
    from mars_ray.execution.sandbox import Sandbox
    from mars_ray.problem.data.scripted.prepare import Preparer
    from mars_ray.problem.data.scripted.preview import describe_files
    from mars_ray.problem.data.survey import survey
    from mars_ray.settings import ExecutionSettings, TaskSettings

    seen = survey(TaskSettings(data=root / "data"), scratch := root / "scratch")
    sandbox = Sandbox(ExecutionSettings(), [root / "data", scratch])
    preparer = Preparer(seen.settings, seen.goal, seen.files, sandbox, 86400)
    describe_files(preparer.paths, 18_000)
    task = preparer.prepare({"layout.py": LAYOUT})
    task.save(root / "task")
    for view in (task.views[0], task.ahead):
        view.links(None, scratch, lambda folder: folder)


def resident(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
    return 0


def measure(count: int = 100_000, megabytes: int = 2000) -> None:
    with tempfile.TemporaryDirectory() as root:
        Path(root, "data").mkdir()
        make_task(Path(root, "data"), count, megabytes)
        os.sync()
        started, peak = time.monotonic(), 0
        child = subprocess.Popen([sys.executable, __file__, "--prepare", root])
        while child.poll() is None:
            peak = max(peak, resident(psutil.Process(child.pid)))
            time.sleep(0.05)
        if child.returncode:
            sys.exit("the preparation failed")
        seconds = time.monotonic() - started
        copies = {path.stat().st_ino for path in Path(root).rglob("*.dat")}
        print(
            f"{count:,} files, {megabytes:,} MB: {seconds:.0f} s, {peak / 1e9:.2f} GB, {len(copies) - count} copied"
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--prepare"]:
        prepare_once(Path(sys.argv[2]))
    else:
        measure(*map(int, sys.argv[1:]))
