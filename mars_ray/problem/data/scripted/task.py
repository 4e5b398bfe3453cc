"""A task that a layout script laid out. It is saved whole, so the script never runs again but on new data.

task.json       the Manifest
units.parquet   each unit's id, content and fold, and the number that it shares with those that depend on it
parts/NAME/     shared, new, train-all, and train-N and test-N for each fold and for the trial (parts.py)
layout.py       for people to read, as score.py is
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from mars_ray.errors import InputError, ScriptRejected
from mars_ray.execution.runner import Fetch
from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.cache import digest, once
from mars_ray.problem.data.deploy.bundle import Bundle, Expected, ScriptBundle
from mars_ray.problem.data.read.cells import Array, positions, to_numpy
from mars_ray.problem.data.read.files import DataFiles, link_missing
from mars_ray.problem.data.saved import FORMAT, require_known_format, write_manifest
from mars_ray.problem.data.score.final import FinalSubmission
from mars_ray.problem.data.score.scorer import Answers, Scorer
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.data.score.withheld import Withheld
from mars_ray.problem.data.scripted.parts import SCRIPT, UNIT, Part
from mars_ray.problem.data.scripted.plan import Plan
from mars_ray.problem.data.task import Task, View
from mars_ray.problem.data.views.links import exporting, linker
from mars_ray.problem.facts import TaskFacts


class Manifest(BaseModel):
    format: int = FORMAT
    data: Path
    fingerprints: dict[str, str]  # for each part, of the files that it links to
    copies_withheld: bool  # a link to a withheld unit's file would give its label away
    train_sizes: dict[str, int]  # the units in each training part
    sealed_folds: int
    forward: bool
    is_supplied: bool
    facts: TaskFacts
    form: SubmissionFormat
    plan: Plan
    expected: list[Expected]
    script: str
    scorer: str | None
    packages: list[str] = []  # installed for both
    requirements: str = ""  # that asked for those
    wishes: list[str] = []  # the settings that the script was written to follow, in words


@dataclass(frozen=True)
class SavedPart:
    """A part as any machine finds it."""

    folder: Path  # on the driver's machine
    data: Path
    fingerprint: str
    is_copied: bool

    def build(self, scratch: Path, fetch: Fetch) -> Path:
        def make(destination: Path) -> None:
            part, files = Part(fetch(self.folder)), DataFiles(self.data, scratch)
            if part.links and not self.data.exists():
                raise InputError(
                    f"task.data ({self.data}) is not on this machine: every machine needs it there"
                )
            self.verify(part, files)
            part.assemble(destination, files.copy if self.is_copied else linker(files))

        return once(scratch / "views" / f"{self.folder.name}-{digest(self)}", make)

    def verify(self, part: Part, files: DataFiles) -> None:
        changed = f"the data in {self.data} has changed or moved since the run began"
        try:
            if files.fingerprint(part.links.values()) != self.fingerprint:
                raise InputError(f"{changed}, so new scores could not be compared with the old")
        except OSError as error:
            raise InputError(f"{changed}: {error}") from None


@dataclass(frozen=True)
class ScriptView:
    name: str
    train: SavedPart
    test: SavedPart
    shared: SavedPart
    train_size: int
    rows: range

    @property
    def test_rows(self) -> Array:
        return np.arange(self.rows.start, self.rows.stop)

    def links(self, step: str | None, scratch: Path, fetch: Fetch) -> dict[str, Path]:
        parts = {"train": [self.train], "test": [self.test]}.get(step or "", [self.train, self.test])
        parts.append(self.shared)
        entries: dict[str, list[Path]] = {}
        for path in (path for part in parts for path in part.build(scratch, fetch).iterdir()):
            entries.setdefault(path.name, []).append(path)
        links = {}
        for name, paths in entries.items():
            path = paths[0]
            if len(paths) > 1 and path.is_dir():  # several parts have this folder
                path = once(scratch / "views" / digest(paths), partial(_merge, paths))
            links[f"input/{name}"] = path
        return links

    def export(self, destination: Path, scratch: Path) -> None:
        with exporting(destination, DataFiles(self.train.data, scratch), self.train.folder) as (folder, link):
            for part in (self.train, self.test, self.shared):
                Part(part.folder).assemble(folder, link)


def _merge(folders: Sequence[Path], destination: Path) -> None:
    for folder in folders:
        link_missing(folder, destination)


class ScriptTask(Task):
    """Its rows are those of the submissions: each fold's in turn, the sealed ones among them, and then the test's."""

    predicts_apart = True

    def __init__(self, manifest: Manifest, folder: Path, sandbox: Sandbox, scratch: Path) -> None:
        self.manifest, self.facts, self.form, self.sandbox = manifest, manifest.facts, manifest.form, sandbox
        self.forward, self.is_supplied = manifest.forward, manifest.is_supplied
        self._folder, self._scratch = folder, scratch
        count, total = self.facts.folds, self.facts.folds + manifest.sealed_folds
        self._rows: dict[str, range] = {}
        self._ids: dict[str, pa.Array] = {}
        for name in (*(f"test-{number}" for number in range(total)), "new", "test-trial"):
            if name in manifest.fingerprints:
                start = sum(map(len, self._rows.values()))
                self._ids[name] = self.form.ids_of(self._part(name).sample)
                self._rows[name] = range(start, start + len(self._ids[name]))
        self.views = [self._view(number, f"test-{number}") for number in range(count)]
        self.refit_views = [self._view(number, f"test-{number}") for number in range(count, total)]
        self.search_views = [self._view(count - 1, f"test-{number}") for number in range(count, total)]
        self.ahead = self._view(count - 1, "new") if self.facts.has_test else None
        self.trial = self._view("trial", "test-trial") if "test-trial" in self._rows else None
        predicted = "new" if self.facts.has_test else "test-0"
        self.full = self._view("all", predicted)
        self.final = FinalSubmission.of_sample(self._part(predicted).sample, self.form)
        self.validation = self._withheld(range(count))
        self.predicted_rows = np.concatenate([view.test_rows for view in (*self.views, self.ahead) if view])

    @classmethod
    def load(cls, folder: Path, sandbox: Sandbox, scratch: Path) -> "ScriptTask":
        """Open a saved task. Raises InputError if it is damaged, or the user's files have changed."""
        try:
            manifest = Manifest.model_validate_json((folder / "task.json").read_bytes())
            require_known_format(manifest.format, folder)
            task, files = cls(manifest, folder, sandbox, scratch), DataFiles(manifest.data, scratch)
            for name in manifest.fingerprints:
                task._saved(name).verify(task._part(name), files)
        except (OSError, ValueError, KeyError, ScriptRejected) as error:
            raise InputError(f"the saved task in {folder} cannot be read: {str(error)[:200]}") from None
        return task

    def save(self, folder: Path) -> None:
        shutil.rmtree(folder / "parts", ignore_errors=True)  # of a preparation that was cut short
        (folder / "units.parquet").unlink(missing_ok=True)
        link_missing(self._folder, folder)
        for name, text in ((SCRIPT, self.manifest.script), ("score.py", self.manifest.scorer)):
            if text:
                (folder / name).write_text(text, "utf-8")
        write_manifest(self.manifest.model_copy(update={"facts": self.facts}), folder)

    @property
    def data_paths(self) -> list[Path]:
        has_links = any(self._part(name).links for name in self.manifest.fingerprints)
        return [self.manifest.data] if has_links else []

    def read(self, view: View, submission: bytes | Path) -> Array:
        assert isinstance(view, ScriptView)
        return self.form.read(submission, self._ids[view.test.folder.name])

    @cached_property
    def prediction_ids(self) -> pa.Array:
        return pa.concat_arrays(list(self._ids.values())).take(self.predicted_rows)

    def sample_values(self, held: Withheld) -> Array:
        """Return what the sample submissions predict for some withheld rows."""
        samples = pa.concat_batches([self._part(f"test-{number}").sample for number in np.unique(held.folds)])
        return self.form.values([samples[name] for name in self.form.outputs])

    def sealed_rows(self) -> Withheld:
        return self._withheld(range(self.facts.folds, self.facts.folds + self.manifest.sealed_folds))

    def sealed_baseline(self, held: Withheld) -> tuple[str, Array]:
        # The script may have filled its sample with zeros.
        if self.form.built_in and self.form.kind != "other":
            constant = self.form.constant(self.validation.truth)
            return "a constant prediction", np.repeat(constant, len(held.rows), axis=0)
        return "the sample submission", self.sample_values(held)

    def bundle(self, encoding: str, kept: Path) -> Bundle:
        manifest = self.manifest
        self._part("shared").assemble(kept, linker(DataFiles(manifest.data, self._scratch)))
        return ScriptBundle(
            form=self.form,
            encoding=encoding,
            script=manifest.script,
            script_packages=manifest.packages,
            expected=manifest.expected,
            sample=manifest.plan.sample,
        )

    def _withheld(self, folds: range) -> Withheld:
        form, source, names = self.form, self.manifest.scorer, [f"test-{number}" for number in folds]
        tables = [self._part(name).answers for name in names]
        answers = pa.concat_batches([table.select(tables[0].schema.names) for table in tables])
        units = pq.read_table(self._folder / "units.parquet")
        own = positions(answers[UNIT], units["id"].combine_chunks())
        keys = [key for key in self.manifest.plan.keys if key in answers.schema.names]
        scorer = Scorer(source, self.sandbox, self._scratch, self.manifest.packages) if source else None
        return Withheld(
            form,
            rows=np.arange(self._rows[names[0]].start, self._rows[names[-1]].stop),
            truth=form.values([answers[name] for name in form.outputs]),
            folds=np.repeat(folds, list(map(len, tables))),
            units=to_numpy(units["unit"].combine_chunks())[own],
            forward=self.forward,
            # Two folds may number their rows alike, so a scorer gets one at a time.
            by_fold=len(folds) > 1 and bool(scorer or form.ranks_rows),
            answers=Answers(scorer, lambda: answers, keys) if scorer else None,
        )

    def _part(self, name: str) -> Part:
        return Part(self._folder / "parts" / name)

    def _saved(self, name: str) -> SavedPart:
        manifest = self.manifest
        is_copied = manifest.copies_withheld and name.startswith("test-")
        return SavedPart(self._part(name).folder, manifest.data, manifest.fingerprints[name], is_copied)

    def _view(self, trained: int | str, test: str) -> ScriptView:
        train = f"train-{trained}"
        parts = self._saved(train), self._saved(test), self._saved("shared")
        return ScriptView(f"{train}+{test}", *parts, self.manifest.train_sizes[train], self._rows[test])
