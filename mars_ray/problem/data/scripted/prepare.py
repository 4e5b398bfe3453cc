"""From a layout script to a task: list the units, partition them, lay out every part, and check those."""

import os
import shutil
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from mars_ray.errors import InputError, ScriptRejected
from mars_ray.execution.job import SandboxError
from mars_ray.execution.outputs import read_output, remove
from mars_ray.execution.packages import REQUIREMENTS, allowed_names, requested
from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.cache import once
from mars_ray.problem.data.decide.reconcile import settled_metric
from mars_ray.problem.data.known import Known
from mars_ray.problem.data.partition import Partition
from mars_ray.problem.data.read.cells import Array, random_keys
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.read.formats import read_batches
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.data.scripted import checks
from mars_ray.problem.data.scripted.facts import expected, facts_of, form_of
from mars_ray.problem.data.scripted.parts import SAMPLE, SCRIPT, Part, call, follow_sample, lay_out, read_csv
from mars_ray.problem.data.scripted.plan import Plan, matching
from mars_ray.problem.data.scripted.sandboxed import Sandboxed
from mars_ray.problem.data.scripted.task import Manifest, ScriptTask
from mars_ray.problem.data.scripted.units import Units
from mars_ray.problem.data.scripted.vetting import LaidOut
from mars_ray.problem.data.views.arrange import TRIAL_ABOVE, trial_rows
from mars_ray.problem.data.views.links import link_all, linker
from mars_ray.settings import TaskSettings

AT_ONCE, MEMORY_SHARE = 2, 0.4  # calls of the script; of the machine's memory, for each
PROBE_UNITS = 200  # withheld ones, which are laid out again only to be compared


@dataclass(frozen=True)
class Preparer:
    """Tries layout scripts on one user's data."""

    settings: TaskSettings
    goal: str
    files: DataFiles
    sandbox: Sandbox
    budget_seconds: float
    known: Known | None = None
    wishes: Sequence[str] = ()

    @cached_property
    def paths(self) -> dict[str, str]:
        return {name: self.files.path(name) for name in self.files.names}

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return {name: os.path.getsize(path) for name, path in self.paths.items()}

    @cached_property
    def seconds(self) -> float:
        """The limit on one call of the script: time to read all the data slowly, within a tenth of the run."""
        ample = 120 + sum(self._sizes.values()) / 5e6 + len(self._sizes) / 200
        return min(ample, max(5, self.budget_seconds / 10))

    def copied_bytes(self) -> int:
        """Return how much of the data cannot be linked into scratch. Raises InputError if there is no room for it."""
        scratch, packed = self.files.scratch, self.files.is_unpacked
        if not (own := [name for name in self.paths if not packed(name)]):
            return 0
        trial = scratch / uuid.uuid4().hex
        try:
            os.link(os.path.realpath(self.paths[own[0]]), trial)
        except OSError:
            size, free = sum(map(self._sizes.__getitem__, own)), shutil.disk_usage(scratch).free
            if size > free:
                raise InputError(
                    f"task.data cannot be linked into {scratch}, and its {size / 1e9:.1f} GB do not fit in the free "
                    f"{free / 1e9:.1f} GB. Set execution.scratch to a folder on the data's own file system."
                ) from None
            return size
        trial.unlink()
        return 0

    def prepare(self, scripts: Mapping[str, str]) -> ScriptTask:
        """Run and check a layout script. Raises ScriptRejected, or InputError for a fault of the user's."""
        folder = self.files.scratch / "layouts" / uuid.uuid4().hex
        try:
            return self._prepare(scripts, folder)
        except BaseException:
            remove(folder)
            raise

    def _prepare(self, scripts: Mapping[str, str], folder: Path) -> ScriptTask:
        settings, files, script = self.settings, self.files, scripts[SCRIPT]
        scorer = settings.scorer.read_text("utf-8", "replace") if settings.scorer else scripts.get("score.py")
        run = self._runner(scripts.get(REQUIREMENTS, ""))
        plan, units = self._list(run, script, folder / "listing")
        known = self.known.among_units(units.ids, units.contents, script) if self.known else None
        partition = units.partition(settings, settings.horizon or plan.horizon, known)
        subsets = _subsets(units, partition, units.kind_of_split(settings), settings.split_seed)
        ids = {name: units.ids.take(own) for name, own in subsets.items()}
        parts = self._lay_out(run, script, plan, ids, folder)
        samples = [part.sample for name, part in parts.items() if not name.startswith(("train-", "shared"))]
        form = form_of(plan, samples, has_scorer=bool(scorer))
        for name in (name for name in parts if name.startswith("test-")):
            checks.check_answers(parts[name], ids[name], form)
        paths = {name: parts[name].paths(self.paths.__getitem__) for name in parts}
        laid_out = LaidOut(units, subsets, parts, paths, form, partition.forward)
        laid_out.vet(self.paths, self._sizes, settings.exclude)
        is_shuffled = bool(plan.sample) and self._follow_sample(parts, str(plan.sample), form)
        if not plan.test:
            self._check_new_data(run, script, parts, form, folder / "trying")
        unused = checks.left_out(files.names, parts.values(), plan)
        for name in [name for name in parts if name.endswith("-probe")]:
            remove(parts.pop(name).folder)
        columns = {
            "id": units.ids,
            "fold": partition.folds,
            "unit": partition.units,
            "content": units.contents,
        }
        pq.write_table(pa.table(columns), folder / "units.parquet")
        manifest = Manifest(
            data=files.data,
            fingerprints={name: files.fingerprint(part.links.values()) for name, part in parts.items()},
            copies_withheld=units.file_times_follow_labels,
            train_sizes={name: len(own) for name, own in subsets.items() if name.startswith("train-")},
            sealed_folds=partition.sealed,
            forward=partition.forward,
            is_supplied=partition.is_supplied,
            facts=facts_of(
                self.goal, settings, plan, form, units, partition, paths, unused, is_shuffled, known
            ),
            form=form,
            plan=plan,
            expected=expected(plan, self.paths, paths["test-0"], files.encoding),
            script=script,
            scorer=scorer,
            packages=list(run.packages),
            requirements=scripts.get(REQUIREMENTS, ""),
            wishes=list(self.wishes),
        )
        task = ScriptTask(manifest, folder, self.sandbox, files.scratch)
        task.facts = task.facts.model_copy(update={"validation_rows": len(task.validation.rows)})
        task.measure_baseline(task.sample_values(task.validation), bool(settings.scorer))
        checks.check_scores(task, bool(settings.scorer))
        return task

    def _runner(self, requirements: str) -> Sandboxed:
        settings, installer = self.sandbox.settings, self.sandbox.installer
        try:
            wanted = requested(requirements, allowed_names(settings.packages)) if settings.install else []
            pins = installer.pins(installer.install(wanted))
        except (ValueError, SandboxError) as error:
            raise ScriptRejected(f"its packages cannot be installed: {error}") from None
        memory = settings.memory or MEMORY_SHARE * psutil.virtual_memory().total
        return Sandboxed(self.sandbox, self.seconds, int(memory), pins)

    def _mirror(self, names: Sequence[str], folder: Path) -> Path:
        """Link some of the user's files into a folder, in which archives are folders."""
        folder.mkdir(parents=True)
        link_all(zip(names, names, strict=True), folder, linker(self.files))
        return folder

    @property
    def _data(self) -> Path:
        return once(self.files.scratch / "data", lambda folder: self._mirror(self.files.names, folder))

    def _list(self, run: Sandboxed, script: str, folder: Path) -> tuple[Plan, Units]:
        call(run, script, self._data, folder, "units", constants=list(Plan.model_fields))
        try:
            plan = Plan.model_validate_json(read_output(folder, "plan.json", 10**6) or b"")
        except ValidationError as error:
            faults = (
                f"{''.join(map(str, each['loc'][:1])).upper()}: {each['msg']}" for each in error.errors()
            )
            raise ScriptRejected("; ".join(faults)) from None
        for path in (*plan.test, *plan.shared, *filter(None, [plan.sample])):
            if not matching(self.paths, [path]):
                raise ScriptRejected(f"its constants name {path!r}, which is not in the data")
        if plan.sample and (plan.sample not in self.paths or not plan.test):
            raise ScriptRejected("SAMPLE must be one file. With it, TEST must name the input of write_new")
        if not plan.notes.strip() or not plan.metric.strip() or (folder / "units.csv").is_symlink():
            raise ScriptRejected("it needs a docstring, a METRIC and its units")
        metric, higher = settled_metric(self.settings, plan.metric, plan.higher_is_better)
        units = Units(read_csv(folder / "units.csv"), self.files, folder)
        remove(folder)
        return plan.model_copy(update={"metric": metric, "higher_is_better": higher}), units

    def _lay_out(
        self, run: Sandboxed, script: str, plan: Plan, subsets: Mapping[str, pa.Array], folder: Path
    ) -> dict[str, Part]:
        shared = {name: name for name in matching(self.paths, plan.shared)}

        def one(name: str) -> Part:
            own, data, ids = folder / "parts" / name, self._data, []
            if name == "new":  # from the test input alone, so that it also works on new data
                function = "write_new"
                data = self._mirror(matching(self.paths, [*plan.test, *plan.shared]), own / "data")
            else:
                function, ids = f"write_{name.partition('-')[0]}", subsets[name].to_pylist()
            part = lay_out(run, script, data, own, function, ids)
            remove(own / "job")
            remove(own / "data")
            links = {target: source for target, source in part.links.items() if shared.get(target) != source}
            return Part.of_links(own, links)

        # The small parts come first, so that a fault shows soon.
        names = sorted(subsets, key=lambda name: len(subsets[name]))
        if plan.test:
            names.insert(0, "new")
        with ThreadPoolExecutor(AT_ONCE) as pool:  # after a failure, no further call starts
            parts = dict(zip(names, pool.map(one, names), strict=True))
        return parts | {"shared": Part.of_links(folder / "parts/shared", shared)}

    def _follow_sample(self, parts: Mapping[str, Part], name: str, form: SubmissionFormat) -> bool:
        """Use the user's sample submission. If its order is not the script's, no fold's is either."""
        try:
            theirs = pa.Table.from_batches(read_batches(self.paths[name], name, self.files.encoding))
        except InputError as error:
            raise ScriptRejected(f"{error}. If SAMPLE is no table, set it to None") from None
        try:
            is_shuffled = follow_sample(parts["new"], theirs, name, form)
        except ScriptRejected as error:
            raise ScriptRejected(
                f"write_new's {SAMPLE} is not like the user's. {error}. If the input cannot tell, put SAMPLE in TEST"
            ) from None
        for own, part in parts.items():
            if is_shuffled and own.startswith("test-"):
                sample = part.sample
                order = np.argsort(random_keys(len(sample), 0))
                part.rewrite(sample.take(order), part.answers.take(order))
        return is_shuffled

    def _check_new_data(
        self, run: Sandboxed, script: str, parts: Mapping[str, Part], form: SubmissionFormat, folder: Path
    ) -> None:
        """With no test data, check that write_new takes data like a withheld part's."""
        test, data = parts["test-0"], folder / "data"
        if test.links or test.made.keys() - {SAMPLE}:
            for part in (test, parts["shared"]):
                part.assemble(data, linker(self.files))
            (data / SAMPLE).unlink()
            given = form.ids_of(lay_out(run, script, data, folder / "new", "write_new").sample)
            if not given.sort().equals(form.ids_of(test.sample).sort()):
                raise ScriptRejected("given what write_test wrote, write_new must ask for the same rows")
            remove(folder)


def _subsets(units: Units, partition: Partition, split: str, seed: int) -> dict[str, Array]:
    """Return the units of each part. Withheld ones are shuffled, unless they are in order of time."""
    subsets = {"train-all": np.arange(len(units.ids))}
    for number in range(partition.count + partition.sealed):
        held = np.flatnonzero(partition.folds == number)
        subsets[f"train-{number}"] = np.flatnonzero(partition.training(number))
        subsets[f"test-{number}"] = (
            held if partition.forward else held[np.argsort(random_keys(len(held), seed))]
        )
    train, test = subsets["train-0"], subsets["test-0"]
    subsets["train-probe"] = np.sort(test[:PROBE_UNITS])
    if not partition.forward:
        subsets["test-probe"] = test[:PROBE_UNITS][::-1]
    if len(units.ids) > TRIAL_ABOVE:
        classes = None if units.classes is None else units.classes[train]
        column = "time" if split == "time" else None
        few, asked = trial_rows(units.dataset, train, test, classes, split, column)
        if len(few) <= 0.75 * len(train):
            subsets |= {"train-trial": few, "test-trial": asked}
    return subsets
