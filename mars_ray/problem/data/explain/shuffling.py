"""Runs in a job's folder: predict.py as it is, and then with each column shuffled. It has no mars_ray.

Every run is a fork of this process, which imports the solution's libraries once. The submissions go into one zip
file, under their numbers: 0 for the first, and then those of the columns. One that failed is empty.
"""

from __future__ import annotations  # the solutions' Python may be older

import csv
import gc
import importlib
import json
import os
import random
import runpy
import signal
import sys
import time
import traceback
import zipfile
from contextlib import suppress
from pathlib import Path

PLAN, RESULT = "shuffling.json", "shuffled.zip"


def predict(seconds: float) -> bytes | None:
    """Return predict.py's submission: empty if it failed, and None if time ran out."""
    Path("submission.csv").unlink(missing_ok=True)
    if not (child := os.fork()):
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.01))
        status = 0
        try:
            sys.argv = ["predict.py"]
            runpy.run_path(os.path.abspath("predict.py"), run_name="__main__")
        except SystemExit as exit:
            status = int(bool(exit.code))
        except BaseException:
            traceback.print_exc()
            status = 1
        gc.collect()  # closes a file that the script left open
        os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == -signal.SIGALRM:
        return None
    return Path("submission.csv").read_bytes() if not status and os.path.exists("submission.csv") else b""


def shuffle(source: str, target: str, column: str, by_value: bool) -> None:
    """Copy a table with one column's cells shuffled or, `by_value`, with each of its values swapped for another."""
    with open(source, newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    place, rng = header.index(column), random.Random(column)
    cells = [row[place] for row in rows]
    if by_value:
        values = sorted(set(cells))
        swapped = dict(zip(values, rng.sample(values, len(values))))  # noqa: B905
        cells = [swapped[cell] for cell in cells]
    else:
        rng.shuffle(cells)
    for number, row in enumerate(rows):
        row[place] = cells[number]
    with open(target, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def main() -> None:
    plan = json.loads(Path(PLAN).read_text("utf-8"))
    end = time.monotonic() + plan["seconds"]
    csv.field_size_limit(2**31 - 1)
    for name in plan["libraries"]:
        with suppress(Exception):
            importlib.import_module(name)
    gc.freeze()
    with zipfile.ZipFile(RESULT, "w") as archive:
        for number, (table, column, by_value) in enumerate([(None, "", False), *plan["columns"]]):
            link, kept = f"input/{table}", "input/.unshuffled"
            if table:
                os.replace(link, kept)
                shuffle(kept, link, column, by_value)
            if (submission := predict(end - time.monotonic())) is None:
                break
            archive.writestr(str(number), submission)
            if table:
                os.replace(kept, link)
            elif not submission:
                break


if __name__ == "__main__":
    main()
