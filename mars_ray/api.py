"""Start, resume, finish and load runs from Python. The command line is a thin layer over this."""

import json
import secrets
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from mars_ray.cluster.backend import OnRay
from mars_ray.config import check_job, settings_from
from mars_ray.errors import CUT_SHORT, InputError, Stop
from mars_ray.execution.outputs import remove
from mars_ray.execution.workspace import Workspace
from mars_ray.llm.model import load_model
from mars_ray.loop.backend import Backend
from mars_ray.loop.calls import PING
from mars_ray.loop.driver import Driver, Stopwatch
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.prediction import predict_frame
from mars_ray.problem.sources import migrate_source, read_source, reopen_source
from mars_ray.redaction import Redactor
from mars_ray.report.watch import show_closing, watching
from mars_ray.settings import Settings, validate
from mars_ray.store import events as e
from mars_ray.store import journal
from mars_ray.store.folder import Follower, RunFolder, link_tree, write_atomically
from mars_ray.store.migration import is_old, migrate
from mars_ray.store.solutions import Solutions
from mars_ray.store.state import State
from mars_ray.store.storage import FolderStorage
from mars_ray.store.summary import Summary, lessons_table, nodes_table, summarise, write_result, write_tables
from mars_ray.system import require_linux

if TYPE_CHECKING:
    import pandas as pd

ON_RAY = OnRay()
BUDGETS = ("time", "nodes", "usd", "tokens")


@dataclass(frozen=True)
class RunRecord:
    """A run as its journal had it when it was loaded."""

    path: Path
    settings: Settings
    result: Summary
    nodes: pa.Table
    lessons: pa.Table

    def files(self, node: int) -> dict[str, str]:
        """Return a node's code, by path."""
        commits = dict(zip(self.nodes["id"].to_pylist(), self.nodes["commit"].to_pylist(), strict=True))
        with closing(Solutions(RunFolder(self.path).solutions)) as solutions:
            return solutions.files(commits[node])

    def predict(self, data: "str | Path | pd.DataFrame") -> "pd.DataFrame":
        """Predict new rows: a data frame, or a table or folder like your test data. Ids from a file stay text."""
        return predict_frame(self.path, data)


def load(run_dir: str | Path) -> RunRecord:
    folder = RunFolder(Path(run_dir))
    state = folder.load()
    return RunRecord(folder.path, state.settings, summarise(state), nodes_table(state), lessons_table(state))


def run(*overrides: str) -> RunRecord:
    """Search until a budget ends, as `mars-ray run` does. Bad input raises InputError."""
    return start(settings_from(overrides))


def start(
    settings: Settings, began: float | None = None, split_of: Path | None = None, backend: Backend = ON_RAY
) -> RunRecord:
    """Search with these settings.

    `began` is when budget.time started to count, by time.monotonic. `split_of` is a prepared run of the same task.
    """
    require_linux()
    clock = Stopwatch(began or time.monotonic())
    # L stays the same when a resume extends budget.time.
    budget = settings.budget.model_copy(update={"node_time": settings.budget.node_seconds})
    settings = settings.model_copy(update={"budget": budget})
    workspace, folder = Workspace(secrets.token_hex(6), settings), RunFolder(settings.run_dir)
    _require_free(folder)
    try:
        source = None if split_of else read_source(workspace)
        load_model(settings.llm)
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"run_dir: cannot create {folder.path}: {error.strerror}.") from None
        with folder.owned():
            _require_free(folder)
            Solutions.create(folder.solutions)
            saved = json.loads(Redactor(settings.llm.key_variable)(settings.model_dump_json()))
            started = e.Started(key=workspace.run, time=time.time() - clock(), settings=saved)
            write_atomically(folder.journal, journal.encode(started))
            try:
                if split_of:
                    link_tree(RunFolder(split_of).task, folder.task)
                source = source or reopen_source(workspace, folder.task)
                source.snapshot(folder.task)
                return _drive(folder, Driver(backend, workspace, State(started), source, clock))
            except InputError:
                _clear_if_worthless(folder)
                raise
    finally:
        remove(workspace.scratch)


def resume(
    run_dir: str | Path, *overrides: str, began: float | None = None, backend: Backend = ON_RAY
) -> RunRecord:
    """Go on from the journal. Overrides such as "budget.time=48h" are totals for the whole run."""
    began, folder = began or time.monotonic(), _existing(run_dir)
    with folder.owned():
        state = folder.load()
        settings = _extended(state.settings, overrides)
        if state.stopped and state.stopped.reason in BUDGETS and settings.budget == state.settings.budget:
            write_result(folder, state)  # a kill may have come between its last line and these
            write_tables(folder, state)
            print(f"This run has used its budget. To go on, raise budget.{state.stopped.reason}.")
            return load(folder.path)
        load_model(settings.llm)
        return _continue(folder, state, settings, began, backend)


def finish(run_dir: str | Path, backend: Backend = ON_RAY) -> RunRecord:
    """Run the ending now, with no model. A live run is asked to do so itself, and is waited for."""
    folder = _existing(run_dir)
    if was_live := folder.is_alive():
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
    """Drive a stopped run on. The caller owns its folder."""
    workspace = Workspace(state.started.key, settings.model_copy(update={"run_dir": folder.path}))
    clock = Stopwatch(began - state.seconds)
    try:
        remove(workspace.scratch)
        folder.finish_request.unlink(missing_ok=True)
        notices = migrate_source(workspace) if (was_old := is_old(folder)) and state.task else []
        source = reopen_source(workspace, folder.task) if state.task else read_source(workspace)
        source.snapshot(folder.task)
        if was_old:
            migrate(folder)
        with closing(TreeActor(partial(FolderStorage, folder), clock)) as tree:
            tree.record(e.Resumed(budget=settings.budget))
            for text in notices:
                print(text)
                tree.record(e.Notice(text=text))
        return _drive(folder, Driver(backend, workspace, tree.state, source, clock), ended_by)
    finally:
        remove(workspace.scratch)


def _drive(folder: RunFolder, driver: Driver, ended_by: Stop | None = None) -> RunRecord:
    with watching(folder):
        stopped = driver.drive(ended_by)
    if stopped.reason == "input":
        raise InputError(stopped.detail)
    return load(folder.path)


def _clear_if_worthless(folder: RunFolder) -> None:
    """Empty the folder of a new run that was refused, so that the same command works once that is mended."""
    state = folder.load()
    spending = state.spending
    paid = any(usage.usd or usage.input_tokens for role, usage in spending.by_role.items() if role != PING)
    if not (state.best or paid):
        for path in folder.path.iterdir():
            remove(path) if path.is_dir() else path.unlink()


def _require_free(folder: RunFolder) -> None:
    if folder.journal.exists():
        raise InputError(
            f"{folder.path} holds another run. Choose another run_dir, or use `mars-ray resume`."
        )
    # A run that was killed before its journal's first line leaves these, and nothing of worth.
    leftovers = {".lock", "solutions.git"} if (folder.path / ".lock").exists() else set()
    if folder.path.is_file() or {path.name for path in folder.path.glob("*")} - leftovers:
        raise InputError(f"run_dir: {folder.path} is not an empty folder.")


def _extended(settings: Settings, overrides: Sequence[str]) -> Settings:
    config = settings.model_dump(mode="json")
    for override in overrides:
        key, _, value = override.partition("=")
        if key.removeprefix("budget.") not in BUDGETS or not key.startswith("budget."):
            raise InputError(f"A resume can change only budget.{', budget.'.join(BUDGETS)}, and not {key}.")
        config["budget"][key.removeprefix("budget.")] = None if value == "null" else value
    return validate(config)
