"""Whether a built-in layout would keep data from solutions that the task may need."""

import re
from os.path import dirname, splitext

from mars_ray.errors import UnknownLayout
from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.decide.targets import usual_prediction
from mars_ray.problem.data.layout.discover import Found
from mars_ray.problem.data.layout.sides import family_of
from mars_ray.problem.data.read.names import SUFFIX, listed, part_of, stem

# Files that are about the task, and are not its data.
NOT_DATA = re.compile(
    r"(?i)\.(md|pdf|rtf|odt|docx?|pptx?|html?|ipynb|py|r|sh|log)$|^[^/]*(submission|plot|chart|figure|logo)[^/]*$"
)


def left_out(found: Found, goal: str, expects_blanks: bool) -> str | None:
    """Say what would be left out. Raises UnknownLayout where that is examples, which only a script can list.

    With `expects_blanks`, rows that have no label are no sign that the rules have misread the task.
    """
    dataset = found.dataset
    # A main table may also be there in an archive, or in another format.
    read = {stem(table.name) for table in found.sources.main.values()}
    files = [name for name in found.unused_files if not NOT_DATA.search(name)]
    files = [name for name in files if not (SUFFIX.search(name) and stem(name) in read)]
    if not found.sources.train:
        _require_all_examples(dataset, files)
    lost = []
    rows = dataset.train_size - len(dataset.labelled)
    is_unexplained = rows and not expects_blanks
    if is_unexplained and (usual_prediction(found, goal) == "other" or rows > dataset.train_size / 10):
        lost.append(f"{rows:,} rows whose label is blank, or a word such as NA")
    tested = {family_of(table.name) for table in found.others if part_of(table.name) == "test"}
    files += [
        t.name for t in found.others if dataset.test and part_of(t.name) and family_of(t.name) not in tested
    ]
    if files:
        lost.append(f"{listed(files, 3)}, which could hold labels")
    return f"solutions would not get {' or '.join(lost)}" if lost else None


def _require_all_examples(dataset: Dataset, unused: list[str]) -> None:
    """Refuse folders of examples that also hold files of another kind. No table lists the examples here."""
    taken = {path for paths in dataset.paths.values() for path in paths}
    folders, stems = set(map(dirname, taken)), {splitext(path)[0] for path in taken}
    beside = [name for name in unused if dirname(name) in folders and splitext(name)[0] not in stems]
    beside = [name for name in beside if not name.lower().endswith((".txt", ".csv", ".json", ".xml"))]
    if len(beside) > len(taken) / 100:
        raise UnknownLayout(f"the folders of examples also hold files of another kind: {listed(beside, 3)}")
