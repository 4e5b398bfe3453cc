"""Start, resume and load runs from Python. The command line is a thin layer over this."""

import json
import secrets
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from mars_ray.config import check_job, settings_from
from mars_ray.engine.driver import Driver
from mars_ray.engine.inputs import Inputs, load_inputs, read_inputs
from mars_ray.engine.tree_actor import TreeActor
from mars_ray.engine.worker import Site
from mars_ray.errors import InputError
from mars_ray.execution.outputs import remove
from mars_ray.redaction import Redactor
from mars_ray.report.watch import watching
from mars_ray.settings import Settings, validate
from mars_ray.store import events as e
from mars_ray.store import journal
from mars_ray.store.folder import Follower, RunFolder, write_atomically
from mars_ray.store.solutions import Solutions
from mars_ray.store.summary import Summary, lessons_table, nodes_table, summarise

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
        """A node's code, by path."""
        commits = dict(zip(self.nodes["id"].to_pylist(), self.nodes["commit"].to_pylist(), strict=True))
        with closing(Solutions(RunFolder(self.path).solutions)) as solutions:
            return solutions.files(commits[node])


def load(run_dir: str | Path) -> RunRecord:
    folder = RunFolder(Path(run_dir))
    state = folder.load()
    return RunRecord(folder.path, state.settings, summarise(state), nodes_table(state), lessons_table(state))


def run(*overrides: str) -> RunRecord:
    """Search until a budget ends, as `mars-ray run` does. Bad input raises InputError."""
    return start(settings_from(overrides), time.time())


def start(settings: Settings, began: float, split_of: Path | None = None) -> RunRecord:
    """`began` is when budget.time started to count. `split_of` is a prepared run of the same task."""
    settings.task.require_source()
    # L stays the same when a resume extends budget.time.
    budget = settings.budget.model_copy(update={"node_time": settings.budget.node_seconds})
    settings = settings.model_copy(update={"budget": budget})
    site, folder = Site(secrets.token_hex(6), settings), RunFolder(settings.run_dir)
    _require_free(folder)
    try:
        inputs = load_inputs(site, RunFolder(split_of)) if split_of else read_inputs(site)
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"run_dir: cannot create {folder.path}: {error.strerror}.") from None
        with folder.owned():
            _require_free(folder)
            Solutions.create(folder.solutions)
            saved = json.loads(Redactor(settings.llm.key_variable)(settings.model_dump_json()))
            write_atomically(
                folder.journal, journal.encode(e.Started(key=site.run, time=began, settings=saved))
            )
            return _drive(site, folder, inputs, fresh=True)
    finally:
        remove(site.scratch)


def resume(run_dir: str | Path, *overrides: str, began: float | None = None) -> RunRecord:
    """Go on from the journal. Overrides such as "budget.time=48h" are totals for the whole run."""
    check_job({"RUN": run_dir})
    began, folder = began or time.time(), RunFolder(Path(run_dir).expanduser())
    Follower(folder)  # refuses a folder that is no run, before the lock would create a file in it
    with folder.owned():
        with closing(TreeActor(folder)) as tree:
            state = tree.state
            settings = _extended(state.settings, overrides).model_copy(update={"run_dir": folder.path})
            if state.stopped and state.stopped.reason in BUDGETS and settings.budget == state.settings.budget:
                tree.stop(state.stopped)  # a kill may have come between its last line and the tables
                print(f"This run has used its budget. To go on, raise budget.{state.stopped.reason}.")
                return load(folder.path)
        site = Site(state.started.key, settings)
        try:
            remove(site.scratch)
            inputs = load_inputs(site, folder) if state.task else read_inputs(site)
            with closing(journal.Writer(folder.journal)) as writer:
                writer.append(e.Resumed(time=max(began, state.spans[-1][1]), budget=settings.budget))
            return _drive(site, folder, inputs, fresh=False)
        finally:
            remove(site.scratch)


def _drive(site: Site, folder: RunFolder, inputs: Inputs, fresh: bool) -> RunRecord:
    with watching(folder):
        stopped = Driver(site, folder, folder.load(), inputs).drive()
    record = load(folder.path)
    if stopped.reason == "input":
        result = record.result
        if fresh and not (result.valid_nodes or result.cost_usd or result.unpriced_tokens):
            for path in folder.path.iterdir():  # nothing of worth is there, and the same command should work
                remove(path) if path.is_dir() else path.unlink()
        raise InputError(stopped.detail)
    return record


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
