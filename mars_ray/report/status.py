"""`mars-ray status`: the live view's picture, once, from any shell."""

import json
import time

from mars_ray.report import lines, text
from mars_ray.report.overview import load, overview
from mars_ray.report.terminal import Screen, picture
from mars_ray.store.folder import RunFolder
from mars_ray.store.summary import summarise

HEIGHT = 200  # printed once, so it may scroll
NOTICES = 3


def show_status(folder: RunFolder, as_json: bool) -> None:
    state, status = load(folder)
    now, notices = overview(state, status), state.notices[-NOTICES:]
    if as_json:
        facts = {"run_dir": str(folder.path), "alive": folder.is_alive()} | now.model_dump()
        latest = [{"time": notice.time, "text": notice.text} for notice in notices]
        print(json.dumps(facts | summarise(state).model_dump() | {"notices": latest}, indent=2))
        return
    screen = Screen()
    screen.print(picture(folder.path.name, state, now, HEIGHT))
    screen.say("")
    rows = [("Notice", f"{_ago(notice.time)}: {text.one_line(notice.text)}") for notice in notices]
    rows.append(("Last event", _ago(now.updated)))
    if status != "running":
        rows += [("Answer", lines.headline(state))] if state.final else []
        rows += lines.closing(folder, state, status)
    if folder.report.exists():
        rows.append(("Report", str(folder.report)))
    screen.rows(rows)


def _ago(moment: float) -> str:
    return f"{text.duration(max(0, time.time() - moment))} ago"
