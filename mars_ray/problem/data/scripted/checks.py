"""Checks on what a layout script laid out. Each raises ScriptRejected with a message for its author."""

import filecmp
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from os.path import basename, dirname, getsize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import ScriptRejected
from mars_ray.problem.data.read.cells import positions
from mars_ray.problem.data.read.kinds import kinds_of, shape_of
from mars_ray.problem.data.read.names import is_document, listed
from mars_ray.problem.data.score.interval import batches
from mars_ray.problem.data.score.scorer import ScorerFailed
from mars_ray.problem.data.score.submission import BadSubmission, SubmissionFormat
from mars_ray.problem.data.score.withheld import SCORER_BATCHES
from mars_ray.problem.data.scripted.parts import ANSWERS, SAMPLE, UNIT, Part
from mars_ray.problem.data.scripted.plan import Plan, matching
from mars_ray.problem.data.scripted.records import columns_of, first_rows
from mars_ray.problem.data.scripted.task import ScriptTask
from mars_ray.problem.data.scripted.units import Units

Paths = Mapping[str, str]  # where each file of a part is

MANY_ROWS = 100_000  # from which answers may be for a sample of the units
COPIED_BYTES, COPIED_FILES = 10**7, 100  # from which a copy matters


def check_answers(part: Part, ids: pa.Array, form: SubmissionFormat) -> None:
    """Check that a withheld part asks about its own units, and that its answers are a valid submission."""
    sample, answers = part.sample, part.answers
    needed = (UNIT, *form.id_columns, *form.outputs)
    if lacking := [name for name in needed if name not in answers.schema.names]:
        raise ScriptRejected(f"{ANSWERS} lacks the columns {listed(lacking)}")
    rows = form.ids_of(sample)
    if not form.ids_of(answers).equals(rows):
        raise ScriptRejected(f"{ANSWERS} must have the rows of write_test's {SAMPLE}, in the same order")
    if len(strays := answers[UNIT].filter(positions(answers[UNIT], ids) < 0)):
        raise ScriptRejected(f"{ANSWERS} has the {UNIT} {strays[0].as_py()!r}, which was not asked for")
    if len(lost := ids.filter(positions(ids, answers[UNIT]) < 0)) and len(answers) < MANY_ROWS:
        raise ScriptRejected(
            f"{ANSWERS} has no row for {len(lost):,} of the {len(ids):,} units, such as {lost[0].as_py()!r}. "
            "A blank answer is an answer too"
        )
    for path in (part.folder / ANSWERS, part.folder / "made" / SAMPLE):
        try:
            form.read(path, rows)
        except BadSubmission as error:
            raise ScriptRejected(str(error).replace("submission.csv has", f"{path.name} has", 1)) from None


def check_apart(train: Paths, test: Paths, shared: Collection[str]) -> None:
    """Check that the parts of one view can lie in one folder."""
    folders = {folder for paths in (train, test, shared) for folder in map(dirname, paths)}
    clashes = [name for name in (*train, *test) if name in shared or name in folders]
    clashes += [name for name in train.keys() & test.keys() if train[name] != test[name]]
    if SAMPLE in train or SAMPLE in shared:
        clashes.append(SAMPLE)
    if clashes:
        raise ScriptRejected(
            f"{listed(sorted(clashes), 3)} is in two of the training part, the test part and SHARED. "
            "They also lie in one folder, so give them different paths"
        )


def check_alike(withheld: Paths, real: Paths, units: int) -> None:
    """Check that withheld units are laid out as the real test data is: with no more, and no less."""
    ours, theirs = (
        {_place(name): name for name in sorted(paths, reverse=True)} for paths in (withheld, real)
    )
    for places, other, has, lacks in ((ours, theirs, "test", "new"), (theirs, ours, "new", "test")):
        known = {place[:2] for place in other}  # a rare shape may be on one side by chance
        for place, name in places.items():
            if place[:2] not in known:
                raise ScriptRejected(f"write_{has} gives {name}, but write_{lacks} gives nothing like it")
    # What every unit has, but no real test example, could be its answer.
    usual = {word for name in real for word in name.split("/")[:-1]}
    folders = Counter(word for name in withheld for word in set(name.split("/")[:-1]) - usual)
    odd = [word for word, count in folders.items() if units >= 12 and count >= max(units, len(withheld) / 4)]
    odd += [
        ours[p]
        for p, count in Counter(map(_place, withheld)).items()
        if p not in theirs and count >= max(2, units)
    ]
    if odd:
        raise ScriptRejected(f"write_test gives files like {odd[0]!r}, which the real test data lacks")
    for place in [place for place in ours if place in theirs][:100]:
        name = ours[place]
        given, wanted = columns_of(withheld[name], name), columns_of(real[theirs[place]], name)
        if wanted and not given and units >= 10 and "/" not in name:
            raise ScriptRejected(f"{name} has no rows in write_test, but has some in write_new")
        if given and wanted and given != wanted:
            raise ScriptRejected(
                f"{name} must have the same fields in write_test and write_new. Only the first has "
                f"{listed(sorted(given - wanted)) or 'none'}; only the second has "
                f"{listed(sorted(wanted - given)) or 'none'}"
            )


def _place(name: str) -> tuple[str, int, str]:
    """Return what like files of two parts share: the top of the path, its depth and the shape of the name."""
    return shape_of(name.partition("/")[0]), name.count("/"), shape_of(name)


def check_filled(everything: Part, data: Paths) -> None:
    """Refuse a table that has lost all its rows, though every unit was asked for."""
    sources = {basename(name): name for name in data}
    for name, *_ in kinds_of(everything.made).values():
        source = sources.get(basename(name))
        if source and not first_rows(everything.made[name], name) and first_rows(data[source], source):
            raise ScriptRejected(f"given every unit, write_train keeps no row of {source}")


def check_spelling(answers: pa.RecordBatch, form: SubmissionFormat, units: Units) -> None:
    ours, theirs = (set(pc.unique(cells).to_pylist()) for cells in (answers[form.outputs[0]], units.labels))
    loose = {label.strip().casefold() for label in theirs}
    if form.kind == "other" and not ours & theirs and {answer.strip().casefold() for answer in ours} <= loose:
        raise ScriptRejected(f"the answers, such as {min(ours)!r}, are not spelt as the units' labels are")


def check_excluded(paths: Paths, excluded: Collection[str]) -> None:
    """Refuse a part that has a column of task.exclude."""
    if not excluded:
        return
    for name, *_ in kinds_of(paths).values():
        fields = {field.rpartition(".")[2].casefold() for field in columns_of(paths[name], name)}
        if found := [column for column in excluded if column.casefold() in fields]:
            raise ScriptRejected(f"{name} has {listed(found)}, which the user keeps from solutions")


def check_linked(part: Part, data: Paths, sizes: Mapping[str, int]) -> None:
    """Refuse a part whose files, by a sample of them, are copies of the user's."""
    by_size = defaultdict(list)
    for name, size in sizes.items():
        by_size[size].append(name)
    made = sorted(part.made.values(), key=getsize, reverse=True)
    step, copies = len(made) // 20 + 1, []
    for path in made[::step]:
        twins = by_size[getsize(path)]
        twins = [name for name in twins if basename(name) == basename(path)] or twins[:2000]
        copies += [(n, getsize(path)) for n in twins if filecmp.cmp(data[n], path, shallow=False)][:1]
    count, size = step * len(copies), step * sum(size for _, size in copies)
    if count >= max(COPIED_FILES, len(made) / 2) or size >= COPIED_BYTES:
        raise ScriptRejected(f"it copies files such as {copies[0][0]}: link them")


def left_out(names: Collection[str], parts: Collection[Part], plan: Plan) -> list[str]:
    """Return the files that reach no view, with no reason given. Refuse those that are most of their kind."""
    written = {basename(name).partition(".")[0] for part in parts for name in part.made}
    used = {name for part in parts for name in part.links.values()}
    used.update(matching(names, [*plan.unlinked, *filter(None, [plan.sample])]))
    unused = [
        n for n in names if not (n in used or basename(n).partition(".")[0] in written or is_document(n))
    ]
    lost = set(unused)
    for kind, own in kinds_of(names).items() if unused else ():
        if len(lost.intersection(own)) > len(own) / 2:
            raise ScriptRejected(
                f"no view gets {kind}. Give solutions all that could help them. What is rewritten under another "
                "name, or is of no use, goes in UNLINKED"
            )
    return unused


def check_scores(task: ScriptTask, is_users_scorer: bool) -> None:
    """Check that the metric will also work at the ending: on the sealed rows, and on a part of some rows."""
    form, held = task.form, task.validation
    if form.built_in and form.built_in.needs == "probability" and not np.isin(held.truth, (0, 1)).all():
        raise ScriptRejected(f"the built-in {form.metric} takes answers that are 0 or 1: write score.py")
    if not held.answers and task.facts.baseline in (None, task.facts.perfect):
        raise ScriptRejected(f"{form.metric} does not tell the true answers from the sample submission")
    try:
        if held.answers and not is_users_scorer:
            most = np.flatnonzero(batches(held.units, len(held.rows), SCORER_BATCHES) > 0)
            if len(most) > 10:
                held.raw_score(held.truth[most], most)
        if held.answers and task.refit_views:
            sealed = task.sealed_rows()
            sealed.raw_score(task.sealed_baseline(sealed)[1])
    except ScorerFailed as error:
        raise ScriptRejected(f"score.py failed on some of the withheld rows: {error}") from None
