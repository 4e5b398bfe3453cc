"""A run as Python programs and notebooks see it."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from mars_ray.prediction import predict_frame
from mars_ray.report import lines, overview, text
from mars_ray.report.html import TEMPLATES
from mars_ray.store.folder import RunFolder
from mars_ray.store.solutions import Solutions
from mars_ray.store.summary import lessons_table, nodes_table, summarise

if TYPE_CHECKING:
    import pandas as pd


class RunRecord:
    """A run as its journal had it when it was loaded."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._state, self._status = overview.load(folder)
        self.path, self.settings, self.result = folder.path, self._state.settings, summarise(self._state)
        self.nodes, self.lessons = nodes_table(self._state), lessons_table(self._state)

    def files(self, node: int) -> dict[str, str]:
        """Return a node's code, by path."""
        with closing(Solutions(self._folder.solutions)) as solutions:
            return solutions.files(self._state.nodes[node].commit)

    def predict(self, data: "str | Path | pd.DataFrame") -> "pd.DataFrame":
        """Predict new rows: a data frame, or a table or folder like your test data. Ids from a file stay text."""
        return predict_frame(self.path, data)

    def _rows(self) -> list[tuple[str, str]]:
        return [*lines.closing(self._folder, self._state, self._status), ("Report", str(self._folder.report))]

    def __repr__(self) -> str:
        rows = (f"  {label:<11} {value}" for label, value in self._rows())
        return text.inert("\n".join([lines.headline(self._state), *rows]))

    def _repr_html_(self) -> str:
        return TEMPLATES.get_template("summary.html").render(
            headline=lines.headline(self._state), rows=self._rows()
        )
