"""report.html."""

import html
from pathlib import Path

from mars_ray.report import lines
from mars_ray.report.overview import Status, load
from mars_ray.store.folder import RunFolder, write_atomically
from mars_ray.store.state import State


def write_report(folder: RunFolder) -> Path:
    return write_page(folder, *load(folder))


def write_page(folder: RunFolder, state: State, status: Status) -> Path:
    page = f"<!doctype html><meta charset=utf-8><h1>{html.escape(lines.headline(state))}</h1>{status}"
    write_atomically(folder.report, page.encode())
    return folder.report
