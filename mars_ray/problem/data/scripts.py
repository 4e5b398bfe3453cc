"""Scripts for what is not built in: their contracts, and running them in the sandbox."""

import io
import math
import re
import stat
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mars_ray.execution.job import Job, Outcome
from mars_ray.execution.outputs import read_output, remove, walk
from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.views.links import link_all, linker

MAX_MADE_BYTES = 256 * 10**6
SPLITTER_SECONDS, SCORER_SECONDS = 1800, 300
SPLITTER_CONTRACT = """\
Write split.py. It runs once as `python split.py`, without a network. It reads the user's files from the
read-only folder data/, where each archive is already unpacked into a folder of the archive's own name
(data/train.zip/1.png). It lists every example in plain UTF-8 CSV files, and the engine then withholds
validation rows and builds the solutions' input from that list. Write into out/:

- out/train.csv: one row per labelled example: a unique id in the first column, then any features, then the
  true answer, in the columns and the format that the submission uses. (Where the submission has one
  probability column per class, give one column that holds the class.) If the split is by group or by time,
  include that column under the name that was decided. If the data comes with a validation set, add a column
  `split` that holds `train` or `validation`.
- out/test.csv: one row per row of the submission, with the same id and feature columns and no answer.
- out/sample_submission.csv: the header, ids and row order that the user must submit, with a constant guess.
  If there is no test data, write neither of these two, and name the answer column `target`.
- side tables, optional, such as out/events.csv: any number of rows for an example, which they name in a column
  with the id's name. They hold nothing that was known only after the answer.
- out/shared.txt, optional: paths under data/, one a line, of files that every solution needs and that say
  nothing about any answer, such as a vocabulary.

Do not copy files. Where an example is a file or a folder, put its path relative to data/ in a column of both
tables (train.zip/1.png); the engine links it under a neutral name. Use one column per kind of file. Only
where examples share one file, such as an array, write a small file for each under out/files/ and give its
path as files/NAME. out/ may hold 256 MB in all.

Never list a file that holds its example's answer: put its other contents in columns, or in a new small file.
No feature may be derived from the answer, and no file may belong to both a labelled and a test example.
The engine checks this, and returns the script to you if it fails.
"""
SCORER_CONTRACT = """\
Write score.py. It runs as `python score.py` for every solution, without a network, in a folder that holds
two UTF-8 CSV files with the same ids in the same order:

- answers.csv: the id, the true target columns, and then the training table's other columns.
- submission.csv: the id and the predictions, in the columns of the sample submission.

Read ids and labels as text. Print the score, one finite number, as the last line of standard output. It must
be deterministic and take a few seconds at most. If the predictions are malformed, print `invalid: ` and the
reason as the last line, quoting no true answer, and exit with status 1.

The engine checks that the true answers, given as a submission, score better than a constant prediction in
the direction that was decided, and returns the script to you if they do not.
"""


class ScriptRejected(Exception):
    def __init__(self, role: Literal["splitter", "scorer"], reason: str) -> None:
        super().__init__(role, reason)
        self.role, self.reason = role, reason

    def __str__(self) -> str:
        return f"the {self.role} was rejected: {self.reason}"


class ScorerFailed(Exception):
    def __init__(self, log: str, safe: str) -> None:
        super().__init__(log)
        self.safe = safe  # for a solution's author: a traceback could quote the answers


@contextmanager
def _folder(scratch: Path) -> Iterator[Path]:
    folder = scratch / "scripts" / uuid.uuid4().hex
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield folder
    finally:
        remove(folder)


def _failure(outcome: Outcome) -> str | None:
    if outcome.end != "exited":
        return f"it was stopped ({outcome.end})"
    return f"it exited with status {outcome.exit_code}:\n{outcome.log[-2000:]}" if outcome.exit_code else None


@dataclass(frozen=True)
class Scorer:
    source: str
    sandbox: Sandbox
    scratch: Path

    def __call__(self, answers: bytes, submission: bytes) -> float:
        files: dict[str, str | bytes] = {
            "score.py": self.source,
            "answers.csv": answers,
            "submission.csv": submission,
        }
        job = Job(files, ("python", "score.py", "answers.csv", "submission.csv"), SCORER_SECONDS)
        with _folder(self.scratch) as folder:
            outcome = self.sandbox.execute(job, folder)
        line = outcome.last_line.strip()
        failure = _failure(outcome)
        if not failure:
            try:
                if math.isfinite(score := float(line)):
                    return score
            except ValueError:
                pass
            failure = f"its last line of output is not a finite number: {line[:200]!r}"
        kinds = re.findall(r"^(\w*Error)\b", outcome.log, re.MULTILINE)
        raise ScorerFailed(
            failure, line[:300] if line.startswith("invalid:") else " ".join(kinds[-1:]) or "no score"
        )


def run_splitter(source: str, files: DataFiles, sandbox: Sandbox) -> bytes:
    """What the script wrote in out/, as a zip archive that can travel with a view."""
    with _folder(files.scratch) as data, _folder(files.scratch) as folder:
        link_all(((name, name) for name in files.names), data, linker(files))
        job = Job(
            {"split.py": source, "out/.keep": ""}, ("python", "split.py"), SPLITTER_SECONDS, {"data": data}
        )
        failure = _failure(sandbox.execute(job, folder))
        if failure:
            raise ScriptRejected("splitter", failure)
        archive, room = io.BytesIO(), MAX_MADE_BYTES
        with zipfile.ZipFile(archive, "w") as zipped:
            for name, found in sorted(walk(folder)):
                if name.startswith("out/") and not stat.S_ISDIR(found.st_mode):
                    content = _read(folder, name, room)
                    room -= len(content)
                    zipped.writestr(
                        zipfile.ZipInfo(name.removeprefix("out/")), content, zipfile.ZIP_DEFLATED, 1
                    )
            if "train.csv" not in zipped.namelist():
                raise ScriptRejected("splitter", "it wrote no out/train.csv")
        return archive.getvalue()


def _read(folder: Path, name: str, limit: int) -> bytes:
    try:
        content = read_output(folder, name, limit)
    except ValueError:
        raise ScriptRejected(
            "splitter", "out/ holds more than 256 MB: list files, do not copy them"
        ) from None
    if content is None:
        raise ScriptRejected("splitter", f"{name} is not a plain file: list files, do not link them")
    return content
