"""A scorer script: a metric that is not built in, run in the sandbox."""

import math
import re
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from mars_ray.execution.job import Job
from mars_ray.execution.outputs import remove
from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.write_csv import to_csv

SECONDS = 300


class ScorerFailed(Exception):
    def __init__(self, log: str, safe: str) -> None:
        super().__init__(log)
        self.safe = safe  # for a solution's author: a traceback could quote the answers

    @property
    def is_refusal(self) -> bool:
        """Whether the scorer works, and finds the predictions malformed."""
        return self.safe.startswith("invalid:")


@dataclass(frozen=True)
class Scorer:
    source: str
    sandbox: Sandbox
    scratch: Path
    packages: Sequence[str] = ()

    def __call__(self, answers: bytes, submission: bytes) -> float:
        files: dict[str, str | bytes] = {
            "score.py": self.source,
            "answers.csv": answers,
            "submission.csv": submission,
        }
        job = Job(
            files,
            ("python", "score.py", "answers.csv", "submission.csv"),
            SECONDS,
            site=self.sandbox.installer.provide(self.packages),
        )
        folder = self.scratch / "scripts" / uuid.uuid4().hex
        try:
            outcome = self.sandbox.execute(job, folder)
        finally:
            remove(folder)
        line = outcome.last_line.strip()
        if outcome.end != "exited":
            failure = f"it was stopped ({outcome.end})"
        elif outcome.exit_code:
            failure = f"it exited with status {outcome.exit_code}:\n{outcome.log[-2000:]}"
        else:
            try:
                if math.isfinite(score := float(line)):
                    return score
            except ValueError:
                pass
            failure = f"its last line of output is not a finite number: {line[:200]!r}"
        kinds = re.findall(r"^(\w*Error)\b", outcome.log, re.MULTILINE)
        safe = line[:300] if line.startswith("invalid:") else " ".join(kinds[-1:]) or "no score"
        raise ScorerFailed(failure, safe)


@dataclass(frozen=True)
class Answers:
    """A scorer with the answers.csv of some withheld rows, which `load` gives when it is first needed."""

    scorer: Scorer
    load: Callable[[], pa.RecordBatch]
    keys: Sequence[str]  # the columns that a submission shares with it

    @cached_property
    def _table(self) -> pa.RecordBatch:
        return self.load()

    @cached_property
    def _whole(self) -> bytes:
        return to_csv(self._table.schema.names, self._table.columns)

    def score(self, predictions: dict[str, pa.Array], places: Array | None) -> float:
        """Score predictions for all the rows, or for those at these places. Raises ScorerFailed."""
        table = self._table if places is None else self._table.take(places)
        answers = self._whole if places is None else to_csv(table.schema.names, table.columns)
        submission = {key: table[key] for key in self.keys} | predictions
        return self.scorer(answers, to_csv(list(submission), list(submission.values())))
