"""Time the scoring, blending and final merge of large submissions.

    .venv/bin/python scripts/benchmark_merge.py [floats:ROWSxCOLUMNS | labels:ROWSxCOLUMNS]...

ROWS are test rows, and a fifth as many are withheld for validation. Each step runs in a fresh process. Times
are of the step alone. Peak memory is of the whole process, with the loaded task and the step's input.
"""

import filecmp
import re
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

CASES = ("floats:500000x20", "labels:500000x1")
STEPS = ("score", "blend-4", "finish-1", "finish-4", "reproduce-4")
WEIGHTS = {0: 0.4, 1: 0.3, 2: 0.2, 3: 0.1}


def generate(root: Path, case: str) -> None:
    """A saved task, and four noisy members' outputs for the search's view and for the full one."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    from mars_ray.execution.sandbox import Sandbox
    from mars_ray.problem.data.prepare import prepare, settle
    from mars_ray.problem.data.survey import survey
    from mars_ray.settings import ExecutionSettings, TaskSettings

    kind, size = case.split(":")
    rows, width = map(int, size.split("x"))
    random = np.random.default_rng(0)

    def write(path: Path, **columns: Any) -> None:
        options = pyarrow.csv.WriteOptions(quoting_style="none")
        pyarrow.csv.write_csv(pa.table(columns), path, options)

    def outputs(x: Any, digits: int | None = None) -> dict[str, Any]:
        noisy = {f"y{n}": x + random.normal(0, 0.1, len(x)) for n in range(width)}
        if kind == "labels":
            classes = pa.array(["ant", "bee", "cat", "dog", "eel"])
            return {name: classes.take((y * 5).clip(0, 4).astype(int)) for name, y in noisy.items()}
        return {name: y if digits is None else y.round(digits) for name, y in noisy.items()}

    (data := root / "data").mkdir()
    ids, x = np.arange(2 * rows), random.random(2 * rows)
    write(data / "train.csv", id=ids[:rows], x=x[:rows], **outputs(x[:rows], 3))
    write(data / "test.csv", id=ids[rows:], x=x[rows:])
    write(data / "sample_submission.csv", id=ids[rows:], **outputs(x[rows:], 1))
    metric = "accuracy" if kind == "labels" else "rmse"
    found = survey(TaskSettings(data=data, metric=metric, split="random"), root / "scratch")
    sandbox = Sandbox(ExecutionSettings())
    task = prepare(found, settle(found, found.guess), sandbox, root / "scratch", node_seconds=3600)
    task.save(root / "task")
    (root / "reproduce.py").write_text(task.final.reproducer({}))
    for name, view in (("search", task.views[0]), ("rerun", task.full)):
        (root / "test.csv").write_bytes((view.build(root / "scratch") / "test.csv").read_bytes())
        test = pyarrow.csv.read_csv(root / "test.csv")
        for node in WEIGHTS:
            write(root / f"{name}-{node}.csv", id=test["id"], **outputs(test["x"].to_numpy()))
    for node in WEIGHTS:
        scored = task.score([(root / f"search-{node}.csv").read_bytes()])
        (root / f"{node}.parquet").write_bytes(scored.predictions)


def load_step(root: Path, step: str) -> Callable[[], object]:
    reruns, out = {node: root / f"rerun-{node}.csv" for node in WEIGHTS}, root / f"{step}.csv"
    if step == "reproduce-4":
        script = runpy.run_path(str(root / "reproduce.py"))
        members = list(reruns.values()), list(WEIGHTS.values())
        return lambda: script["combine"](script["SPEC"], root / "test.csv", *members, out)

    from mars_ray.execution.sandbox import Sandbox
    from mars_ray.problem.data.table_task import TableTask
    from mars_ray.settings import ExecutionSettings

    task = TableTask.load(root / "task", Sandbox(ExecutionSettings()), root / "scratch")
    if step == "score":
        submission = (root / "search-0.csv").read_bytes()
        return lambda: task.score([submission])
    predictions = {node: root / f"{node}.parquet" for node in WEIGHTS}
    if step == "blend-4":
        return lambda: task.blend(predictions, bool, out)
    return lambda: task.finish(reruns, predictions, {0: 1} if step == "finish-1" else WEIGHTS, out)


def measure(root: Path, case: str, step: str) -> None:
    run = load_step(root, step)
    started, cpu = time.monotonic(), time.process_time()
    run()
    seconds, cpu = time.monotonic() - started, time.process_time() - cpu
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(f"| {case} | {step} | {seconds:.1f} | {cpu:.1f} | {int(peak) * 1024 / 1e9:.2f} |")


def benchmark(case: str) -> None:
    with tempfile.TemporaryDirectory() as root:
        for step in ("generate", *STEPS):
            subprocess.run([sys.executable, __file__, "--step", root, case, step], check=True)
        if not Path(root, "blend-4.csv").exists():
            sys.exit(f"{case}: no blend won, so none was written")
        if not filecmp.cmp(Path(root, "finish-4.csv"), Path(root, "reproduce-4.csv"), shallow=False):
            sys.exit(f"{case}: reproduce.py wrote other bytes")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--step", folder, name, "generate"]:
            generate(Path(folder), name)
        case ["--step", folder, name, part]:
            measure(Path(folder), name, part)
        case names:
            print(
                "| Case | Step | Seconds | CPU seconds | Peak memory, GB |\n|---|---|---|---|---|", flush=True
            )
            for name in names or CASES:
                benchmark(name)
