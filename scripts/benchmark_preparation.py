"""Time the preparation of generated tasks: survey, split, and one view built.

    .venv/bin/python scripts/benchmark_preparation.py [table:MB | files:COUNT | zip:COUNT]...

Each case is generated in a temporary folder (TMPDIR), and prepared in a fresh process, imports included.
"""

import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

CASES = ("table:100", "table:1000", "files:10000", "files:100000")


def make_table(folder: Path, megabytes: int) -> None:
    """train.csv of that size with 40 features, and a test.csv of a quarter as many rows."""
    import random

    draw = random.Random(0)
    header = ",".join(f"x{index}" for index in range(40))
    pool = [
        ",".join(
            [f"{draw.gauss(0, 1):.5f}" for _ in range(25)]
            + [str(draw.randrange(1000)) for _ in range(10)]
            + [draw.choice(["red", "green", "blue", ""]) for _ in range(5)]
        )
        for _ in range(20_000)
    ]
    rows = 0
    with open(folder / "train.csv", "w") as train:
        size = train.write(f"id,{header},target\n")
        while size < megabytes * 10**6:
            rows += 1
            size += train.write(f"{rows},{draw.choice(pool)},{draw.getrandbits(1)}\n")
    ids = range(rows + 1, rows + rows // 4)
    with open(folder / "test.csv", "w") as test:
        test.write(f"id,{header}\n")
        test.writelines(f"{row},{draw.choice(pool)}\n" for row in ids)
    (folder / "sample_submission.csv").write_text("id,target\n" + "".join(f"{row},0.5\n" for row in ids))


def make_files(folder: Path, count: int, zipped: bool) -> None:
    """Files of 1 kB: four fifths in ten class folders, the rest to predict."""
    names = [f"train/c{n % 10}/{n:06}.png" if n < count * 0.8 else f"test/{n:06}.png" for n in range(count)]
    if zipped:
        with zipfile.ZipFile(folder / "images.zip", "w") as archive:
            for name in names:
                archive.writestr(name, bytes(1000))
        return
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(bytes(1000))


def prepare_once(data: Path, scratch: Path) -> None:
    from mars_ray.execution.sandbox import Sandbox
    from mars_ray.problem.data.prepare import prepare, settle
    from mars_ray.problem.data.survey import survey
    from mars_ray.settings import ExecutionSettings, TaskSettings

    found = survey(TaskSettings(data=data), scratch)
    sandbox = Sandbox(ExecutionSettings(), [data])
    prepare(found, settle(found, found.guess), sandbox, scratch, node_seconds=3600).views[0].build(scratch)


def measure(case: str) -> str:
    kind, size = case.split(":")
    with tempfile.TemporaryDirectory() as root:
        data = Path(root, "data")
        data.mkdir()
        if kind == "table":
            make_table(data, int(size))
        else:
            make_files(data, int(size), zipped=kind == "zip")
        started = time.monotonic()
        child = subprocess.Popen([sys.executable, __file__, "--prepare", data, Path(root, "scratch")])
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"{case} failed")
        seconds, cpu = time.monotonic() - started, usage.ru_utime + usage.ru_stime
        return f"| {case} | {seconds:.1f} | {cpu:.1f} | {usage.ru_maxrss * 1024 / 1e9:.2f} |"


if __name__ == "__main__":
    if sys.argv[1:2] == ["--prepare"]:
        prepare_once(Path(sys.argv[2]), Path(sys.argv[3]))
    else:
        print("| Case | Seconds | CPU seconds | Peak memory, GB |\n|---|---|---|---|")
        for name in sys.argv[1:] or CASES:
            print(measure(name), flush=True)
