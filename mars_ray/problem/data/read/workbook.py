"""Reading a workbook's one sheet of data."""

import csv
import io
from contextlib import closing
from datetime import datetime
from typing import Any

from mars_ray.errors import InputError
from mars_ray.problem.data.read.cells import as_text


def sheet_as_csv(path: str, name: str) -> bytes:
    sheets = _sheets(path, values=False)
    tables = [title for title, rows in sheets.items() if len(rows) > 2 and max(map(len, rows.values())) > 1]
    if len(tables) > 1:
        raise InputError(f"{name} has several sheets of data ({', '.join(tables)}): give each its own file")
    if not sheets:
        return b""
    rows = sheets[title := (tables or list(sheets))[0]]
    if formulas := [cell for row in rows.values() for cell in row if cell.data_type == "f"]:
        rows = _sheets(path, values=True)[title]
        results = [rows[cell.row][cell.column - 1] for cell in formulas]
        # A program that writes formulas and cannot compute them stores nothing, or 0.
        lacking = [cell for cell in results if cell.value is None and cell.data_type == "n"]
        if lacking or all(cell.value == 0 for cell in results):
            raise InputError(
                f"{name} stores no values for its formulas, such as {(lacking or results)[0].coordinate}: "
                "open it in a spreadsheet program, and save it again"
            )
    width, text = max(map(len, rows.values())), io.StringIO()
    csv.writer(text).writerows([*map(_shown, row), *[""] * (width - len(row))] for row in rows.values())
    return text.getvalue().encode()


def _sheets(path: str, values: bool) -> dict[str, dict[int, tuple[Any, ...]]]:
    """Return each visible sheet's rows by number, with formulas or else with their stored results."""
    import openpyxl  # late: it takes 0.2 s

    found = {}
    try:
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=values)) as book:
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # some programs record them wrongly
                rows = enumerate(sheet.rows, 1)
                found[sheet.title] = {n: r for n, r in rows if values or any(c.value is not None for c in r)}
    except (KeyError, SyntaxError) as error:
        raise ValueError(f"it is not a valid workbook ({error})") from None
    return {title: rows for title, rows in found.items() if rows}


def _shown(cell: Any) -> str:
    """A cell's text as the spreadsheet shows it, where that matters: 00042, or a date without a time."""
    value, form = cell.value, cell.number_format or ""
    if type(value) is int and set(form) == {"0"}:
        return f"{value:0{len(form)}}"
    if isinstance(value, datetime) and "h" not in form.lower() and value.time() == datetime.min.time():
        return value.date().isoformat()
    return as_text(value)
