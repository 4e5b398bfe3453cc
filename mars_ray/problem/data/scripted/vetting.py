"""All the checks on what a layout script laid out, in the order in which their messages help most."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.data.scripted import checks, leaks, overlap
from mars_ray.problem.data.scripted.parts import Part
from mars_ray.problem.data.scripted.records import tables_in
from mars_ray.problem.data.scripted.units import Units


@dataclass(frozen=True)
class LaidOut:
    """Every part, by its name. The probes are some of the first fold's units, laid out only to be compared."""

    units: Units
    subsets: Mapping[str, Array]  # each part's units
    parts: Mapping[str, Part]
    paths: Mapping[str, checks.Paths]
    form: SubmissionFormat
    forward: bool

    def vet(self, data: checks.Paths, sizes: Mapping[str, int], excluded: Collection[str]) -> None:
        """Run every check. `data` and `sizes` are of the user's files. Raises ScriptRejected."""
        parts, paths, units, form, subsets = self.parts, self.paths, self.units, self.form, self.subsets
        answers, shared, real = parts["test-0"].answers, paths["shared"], paths.get("new", {})
        checks.check_apart(paths["train-0"], paths["test-0"], shared)
        if real:
            checks.check_apart(paths["train-all"], real, shared)
            checks.check_alike(paths["test-0"], real, len(subsets["test-0"]))
        leaks.check_subsets(parts["train-0"], parts["train-probe"], parts["test-0"])
        train, test, probe = (tables_in(paths[name]) for name in ("train-0", "test-0", "train-probe"))
        for tables in (train, test, tables_in(shared)):
            leaks.check_tables(tables, answers, form)
        overlap.check_ids(train, probe, units, subsets["train-0"], subsets["train-probe"])
        if self.forward:
            overlap.check_times(train, test, probe, answers, form)
        else:
            real_ids = form.ids_of(parts["new"].sample) if real else answers[0][:0]
            leaks.check_shared(shared, units, real, real_ids)
            leaks.check_names(parts["test-0"], answers, form, units)
            overlap.check_stable(answers, parts["test-probe"].answers, form)
            if units.has("content"):
                overlap.check_contents(train, units, subsets["train-0"])
        overlap.check_aligned(parts["test-0"], test, answers, form, units)
        checks.check_spelling(answers, form, units)
        checks.check_filled(parts["train-all"], data)
        for name in ("train-all", "test-0", "new", "shared"):
            checks.check_excluded(paths.get(name, {}), excluded)
        for name in ("train-0", "test-0"):
            checks.check_linked(parts[name], data, sizes)
