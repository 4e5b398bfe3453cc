"""Start, resume, finish and load runs from Python. The command line is a thin layer over this."""

import json
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mars_ray.amending import amended
from mars_ray.cluster.backend import OnRay
from mars_ray.config import check_job, settings_from
from mars_ray.errors import CUT_SHORT, InputError, Stop
from mars_ray.execution.outputs import remove
from mars_ray.execution.workspace import Workspace
from mars_ray.hinting import hint as hint
from mars_ray.llm.model import load_model
from mars_ray.loop import hints
from mars_ray.loop.backend import Backend
from mars_ray.loop.calls import PING
from mars_ray.loop.driver import Driver, Stopwatch
from mars_ray.loop.inheritance import Inheritance, inherit
from mars_ray.loop.tree_actor import open_tree
from mars_ray.prediction import write_frame
from mars_ray.problem.sources import description_of, migrate_source, read_source, reopen_source
from mars_ray.record import RunRecord as RunRecord
from mars_ray.redaction import Redactor
from mars_ray.report.next_steps import next_steps, resume_command
from mars_ray.report.page import write_report
from mars_ray.report.watch import show_closing, watching
from mars_ray.settings import Settings, validate
from mars_ray.store import events as e
from mars_ray.store import journal
from mars_ray.store.folder import Follower, RunFolder, link_tree, write_atomically
from mars_ray.store.migration import is_old, migrate
from mars_ray.store.solutions import Solutions
from mars_ray.store.state import State
from mars_ray.store.summary import write_result, write_tables
from mars_ray.system import require_linux

if TYPE_CHECKING:
    import pandas as pd

ON_RAY = OnRay()
BUDGETS = ("time", "nodes", "usd", "tokens")


def load(run_dir: str | Path) -> RunRecord:
    return RunRecord(RunFolder(Path(run_dir).expanduser()))


def run(*overrides: str, data: "pd.DataFrame | Mapping[str, pd.DataFrame] | None" = None) -> RunRecord:
    """Search until a budget ends, as `mars-ray run` does. Bad input raises InputError.

    `data` takes the place of task.data: one table, or several by name, such as train, test and events.
    """
    settings = settings_from(overrides)
    if data is None:
        return start(settings)
    if settings.task.data:
        raise InputError("Give either data or task.data.")
    frames = data if isinstance(data, Mapping) else {"train": data}
    with _saved_frames(RunFolder(settings.run_dir), frames) as path:
        config = settings.model_dump()
        return start(validate(config | {"task": config["task"] | {"data": path}}), has_frames=True)


@contextmanager
def _saved_frames(folder: RunFolder, frames: "Mapping[str, pd.DataFrame]") -> Iterator[Path]:
    """Write data frames into the run folder, where a resume finds them. They are removed if the run is refused."""
    folder.require_free()
    try:
        folder.data.mkdir(parents=True)
        for name, frame in frames.items():
            stem = str(name).removesuffix(".csv")
            if not re.fullmatch(r"\w[\w -]*", stem):
                raise InputError(f"data: {name!r} is no name for a table. Use letters, digits and _.")
            write_frame(frame, folder.data / f"{stem}.parquet")
        yield folder.data
    finally:
        if not folder.journal.exists():
            remove(folder.data)


def start(
    settings: Settings,
    began: float | None = None,
    split_of: Path | None = None,
    backend: Backend = ON_RAY,
    has_frames: bool = False,
) -> RunRecord:
    """Search with these settings.

    `began` is when budget.time started to count, by time.monotonic. `split_of` is a prepared run of the same task.
    `has_frames` says that `run` has written the data into the run folder.
    """
    require_linux()
    clock, folder = Stopwatch(began or time.monotonic()), RunFolder(settings.run_dir)
    folder.require_free(has_frames)
    settings, inheritance = inherit(settings)
    # The node time limit is fixed now, so that it stays the same when a resume extends budget.time.
    budget = settings.budget.model_copy(update={"node_time": settings.budget.node_seconds})
    settings = settings.model_copy(update={"budget": budget})
    workspace = Workspace(secrets.token_hex(6), settings)
    try:
        source = None if split_of else read_source(workspace)
        load_model(settings.llm)
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"run_dir: cannot create {folder.path}: {error.strerror}.") from None
        with folder.owned():
            folder.require_free(has_frames)
            _create(folder, workspace, time.time() - clock(), inheritance)
            try:
                if split_of:
                    link_tree(RunFolder(split_of).task, folder.task)
                source = source or reopen_source(workspace, folder.task)
                source.snapshot(folder.task)
                notices = [inheritance.summary(settings)] if inheritance else []
                return _drive(folder, Driver(backend, workspace, folder.load(), source, clock, notices))
            except InputError as error:
                if _clear_if_worthless(folder):
                    raise
                steps = next_steps(folder.load(), "stopped", folder, str(folder.path))
                lines = [str(error), "The run is kept, with what it has paid for.", *map(": ".join, steps)]
                raise InputError("\n".join(lines)) from None
    finally:
        remove(workspace.scratch)


def _create(folder: RunFolder, workspace: Workspace, began: float, inheritance: Inheritance | None) -> None:
    """Write a new run's first files. The journal comes last, since it makes the folder a run."""
    Solutions.create(folder.solutions)
    first: list[e.AnyEvent] = [
        e.Started(key=workspace.run, time=began, settings=_redacted(workspace.settings))
    ]
    if inheritance:
        write_atomically(folder.inheritance, inheritance.model_dump_json().encode())
        first.append(inheritance.event)
    write_atomically(folder.journal, b"".join(map(journal.encode, first)))


def _redacted(settings: Settings) -> Any:
    return json.loads(Redactor(settings.llm.key_variable)(settings.model_dump_json()))


def resume(
    run_dir: str | Path, *overrides: str, began: float | None = None, backend: Backend = ON_RAY
) -> RunRecord:
    """Go on from the journal, perhaps with other settings. Budgets, such as "budget.time=48h", are totals."""
    began, folder = began or time.monotonic(), _existing(run_dir)
    with folder.owned():
        state = folder.load()
        here = state.settings.model_copy(update={"run_dir": folder.path})
        settings = amended(here, overrides, is_prepared=state.task is not None)
        limit = state.stopped.reason if state.stopped else ""
        if limit in BUDGETS and getattr(settings.budget, limit) == getattr(state.settings.budget, limit):
            write_result(folder, state)  # in case it was killed after the journal's last line
            write_tables(folder, state)
            command = resume_command(state, str(folder.path), *overrides)
            print(
                f"This run has used its budget, so nothing was changed. To go on, raise budget.{limit}: {command}"
            )
            return load(folder.path)
        load_model(settings.llm)
        return _continue(folder, state, settings, began, backend)


def finish(run_dir: str | Path, backend: Backend = ON_RAY) -> RunRecord:
    """Run the ending now, with no model. A live run is asked to do so itself, and is waited for."""
    folder = _existing(run_dir)
    was_live = folder.is_alive()
    if was_live:
        if is_old(folder):
            raise InputError(f"An earlier release is running the search in {folder.path}. Stop it first.")
        print(f"Waiting for the ending of the search in {folder.path}.", flush=True)
        while folder.is_alive():
            folder.finish_request.touch()  # again and again, since a run that is just starting removes it
            time.sleep(0.2)
    with folder.owned():
        folder.finish_request.unlink(missing_ok=True)
        state = folder.load()
        stopped = state.stopped
        had_ending = stopped is not None and stopped.reason not in (*CUT_SHORT, "input")
        if state.best and not (was_live and had_ending):
            # stop_reason says why the search ended, which a later ending does not change.
            ended_by = Stop(stopped.reason, stopped.detail) if stopped and had_ending else Stop("finished")
            return _continue(folder, state, state.settings, time.monotonic(), backend, ended_by)
    show_closing(folder)
    return load(folder.path)


def _existing(run_dir: str | Path) -> RunFolder:
    require_linux()
    check_job({"RUN": run_dir})
    folder = RunFolder(Path(run_dir).expanduser())
    Follower(folder)  # refuses a folder that is no run, before the lock would create a file in it
    return folder


def _continue(
    folder: RunFolder,
    state: State,
    settings: Settings,
    began: float,
    backend: Backend,
    ended_by: Stop | None = None,
) -> RunRecord:
    """Continue a stopped run or, with `ended_by`, run only its ending. The caller holds the folder's lock."""
    workspace = Workspace(state.started.key, settings.model_copy(update={"run_dir": folder.path}))
    clock = Stopwatch(began - state.seconds)
    try:
        remove(workspace.scratch)
        folder.finish_request.unlink(missing_ok=True)
        was_old = is_old(folder)
        notices = migrate_source(workspace) if was_old and state.task else []
        source = reopen_source(workspace, folder.task) if state.task else read_source(workspace)
        source.snapshot(folder.task)
        if was_old:
            migrate(folder)
        with open_tree(folder, clock) as tree:
            tree.record(_resumed(state.settings, settings))
        if state.task and not ended_by:
            description = Redactor(settings.llm.key_variable)(description_of(workspace))
            is_waiting = any(each.description == description for _, each in hints.waiting(folder))
            if not is_waiting and (edit := hints.edit_of_description(state, description)):
                hints.post(folder, edit)
        try:
            return _drive(folder, Driver(backend, workspace, tree.state, source, clock, notices), ended_by)
        except InputError:
            if state.task:
                _undo_resume(folder, state)
            raise
    finally:
        remove(workspace.scratch)


def _resumed(before: Settings, after: Settings) -> e.Resumed:
    old, new = _redacted(before), _redacted(after)
    sections = {name: new[name] for name in new if new[name] != old[name] and name != "budget"}
    return e.Resumed(budget=after.budget, settings=sections)


def _undo_resume(folder: RunFolder, before: State) -> None:
    """Restore the settings and the stop reason of a run whose resume was refused before it added a node."""
    with open_tree(folder, lambda: before.seconds) as tree:
        stopped = before.stopped or tree.state.stopped
        if stopped and len(tree.state.nodes) == len(before.nodes):
            tree.record(_resumed(tree.state.settings, before.settings))
            tree.stop(e.Stopped(reason=stopped.reason, detail=stopped.detail))
    write_report(folder)


def _drive(folder: RunFolder, driver: Driver, ended_by: Stop | None = None) -> RunRecord:
    with watching(folder):
        stopped = driver.drive(ended_by)
    if stopped.reason == "input":
        raise InputError(stopped.detail)
    return load(folder.path)


def _clear_if_worthless(folder: RunFolder) -> bool:
    """Empty the folder of a refused run that has no result and no cost, so that its command can be run again."""
    state = folder.load()
    spending = state.spending
    paid = any(usage.usd or usage.input_tokens for role, usage in spending.by_role.items() if role != PING)
    if state.best or paid:
        return False
    for path in folder.path.iterdir():
        remove(path) if path.is_dir() else path.unlink()
    return True
