"""Print the input of `mlebench grade` for runs on data that `mlebench prepare` made."""

import argparse
import json
from pathlib import Path

from mars_ray.errors import InputError
from mars_ray.report.compare import find_runs
from mars_ray.store.folder import RunFolder


def line(run: RunFolder) -> str:
    """A run with no submission is listed too, so that it counts as a failure."""
    data = run.load().settings.task.data
    if data is None or data.parts[-2:] != ("prepared", "public"):
        raise InputError(f"The task.data of {run.path} is not a folder COMPETITION/prepared/public.")
    return json.dumps({"competition_id": data.parents[1].name, "submission_path": str(run.submission)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="a run, or a folder of runs")
    try:
        print("\n".join(map(line, find_runs(parser.parse_args().runs))))
    except InputError as error:
        parser.exit(2, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
