"""Whether a built-in layout would keep data from solutions that the task may need."""

import re
from os.path import dirname, splitext

from mars_ray.errors import UnknownLayout
from mars_ray.problem.data.decide.targets import usual_prediction
from mars_ray.problem.data.layout.discover import Found
from mars_ray.problem.data.layout.sides import family_of
from mars_ray.problem.data.read.names import SUFFIX, listed, part_of, stem

# Files that are about the task, and are not its data.
PAPERS = re.compile(
    r"(?i)\.(md|pdf|rtf|odt|docx?|pptx?|html?|ipynb|py|r|sh|log)$|^[^/]*(submission|plot|chart|figure|logo)[^/]*$"
)


def left_out(found: Found, goal: str, has_missing_labels: bool) -> str | None:
    """Say what would be left out. Raises UnknownLayout where that is examples, which only a script can list."""
    dataset = found.dataset
    read = {
        stem(table.name) for table in found.sources.main.values()
    }  # also as an archive, or in another format
    files = [
        n for n in found.unused_files if not PAPERS.search(n) and not (SUFFIX.search(n) and stem(n) in read)
    ]
    if not found.sources.train:
        taken = {path for paths in dataset.paths.values() for path in paths}
        folders, stems = set(map(dirname, taken)), {splitext(path)[0] for path in taken}
        beside = [name for name in files if dirname(name) in folders and splitext(name)[0] not in stems]
        if (
            len(beside := [name for name in beside if not re.search(r"\.(txt|csv|json|xml)$", name)])
            > len(taken) / 100
        ):
            raise UnknownLayout(
                f"the folders of examples also hold files of another kind: {listed(beside, 3)}"
            )
    lost = []
    if (rows := dataset.train_size - len(dataset.labelled)) and not has_missing_labels:
        is_open = usual_prediction(found, goal) == "other" or rows > dataset.train_size / 10
        lost += [f"{rows:,} rows whose label is blank, or a word such as NA"] * is_open
    tested = {family_of(table.name) for table in found.others if part_of(table.name) == "test"}
    files += [
        t.name for t in found.others if dataset.test and part_of(t.name) and family_of(t.name) not in tested
    ]
    lost += [f"{listed(files, 3)}, which could hold labels"] * bool(files)
    return f"solutions would not get {' or '.join(lost)}" if lost else None
