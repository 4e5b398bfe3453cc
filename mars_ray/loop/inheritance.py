"""What a run takes from the one that it starts from: its leaders' code, and its lessons."""

from contextlib import closing
from pathlib import Path

from pydantic import BaseModel

from mars_ray.amending import with_task_of
from mars_ray.errors import InputError
from mars_ray.execution.outputs import PRIVATE
from mars_ray.loop import briefs
from mars_ray.loop.run import Run
from mars_ray.operators.protocol import Change
from mars_ray.operators.reading import check_change
from mars_ray.search.lessons import Lesson
from mars_ray.settings import Settings
from mars_ray.store.events import GIVEN, Inherited
from mars_ray.store.folder import RunFolder
from mars_ray.store.solutions import Solutions, merged_text
from mars_ray.store.state import State


class Leader(BaseModel):
    plan: str
    files: dict[str, str]


class Inheritance(BaseModel):
    """What is taken from the earlier run. It is saved in the new run's folder, so the earlier one may be deleted."""

    run: str
    leaders: dict[int, Leader]  # by their ids there, the best first
    given: dict[str, str]  # the user's own code, as it was then
    lessons: list[Lesson]
    hints: int  # how many it had; they are not inherited, since a hint cannot be withdrawn

    @classmethod
    def of(cls, folder: RunFolder, state: State) -> "Inheritance":
        ids = [*(state.answered.weights if state.answered else ()), *(node.id for node in state.leaders)]
        lessons = [lesson for pool in state.lessons for lesson in briefs.lessons(state, pool)]
        if not ids and not lessons:
            raise InputError(f"start_from: {folder.path} has no valid node and no lesson.")
        nodes = state.ranked(state.nodes[id] for id in set(ids)) if ids else []
        with closing(Solutions(folder.solutions)) as solutions:
            leaders = {
                node.id: Leader(
                    plan=state.expansions[node.expansion].plan, files=solutions.files(node.commit)
                )
                for node in nodes
            }
            first = state.nodes.get(1)
            given = solutions.files(first.commit) if first and first.action == GIVEN else {}
        moved = {"expansion": None, "node": None, "corrects": None}
        lessons = [
            each.model_copy(update=moved | {"origin": each.origin or str(folder.path)}) for each in lessons
        ]
        return cls(
            run=str(folder.path), leaders=leaders, given=given, lessons=lessons, hints=len(state.hints)
        )

    @property
    def event(self) -> Inherited:
        return Inherited(run=self.run, nodes=list(self.leaders), lessons=self.lessons)

    def summary(self, settings: Settings) -> str:
        given = settings.task.model_dump(exclude_defaults=True)
        taken = [key for name in given if (key := f"task.{name}") not in settings.typed and name != "data"]
        nodes = ", ".join(map(str, self.leaders)) or "none"
        hints = " Its hints stay behind: give those that still hold again." if self.hints else ""
        return (
            f"Starting from {self.run}. Nodes taken: {nodes}. Lessons taken: {len(self.lessons)}. "
            f"Settings taken: {', '.join(taken) or 'none'}.{hints}"
        )

    def change(self, run: Run, node: int) -> Change:
        """Apply a leader's edits to the user's code as it is now. Raises ValueError if the result may not run."""
        leader = self.leaders[node]
        current = run.problem.given.files if run.problem.given else self.given
        locked, files = [PRIVATE, *run.context.rules.locked], dict(current)
        for path in leader.files.keys() | self.given.keys():
            old, theirs = self.given.get(path), leader.files.get(path)
            if theirs == old or any(Path(path).is_relative_to(each) for each in locked):
                continue
            if theirs is None:
                files.pop(path, None)
            else:
                both_changed = path in current and old not in (None, current[path])
                files[path] = merged_text(old or "", current[path], theirs) if both_changed else theirs
        if files != current:
            check_change(run.context, current, files, run.context.rules.script)
        plan = f"Node {node} of {Path(self.run).name}: {leader.plan}"
        return Change(plan[:4000], [], dict(sorted(files.items())))


def inherit(settings: Settings) -> tuple[Settings, Inheritance | None]:
    """Return a new run's whole settings, and what it takes from start_from."""
    if not settings.start_from:
        return settings, None
    folder = RunFolder(settings.start_from)
    try:
        state = folder.load()
    except InputError as error:
        raise InputError(f"start_from: {error}") from None
    return with_task_of(_with_its_split(state, settings), settings), Inheritance.of(folder, state)


def _with_its_split(earlier: State, new: Settings) -> Settings:
    """Return the earlier run's settings with any split by group or time that it chose, unless the new run has its own.

    That choice may have rested on test rows which the new data lacks.
    """
    facts, settings = earlier.task, earlier.settings
    is_set_anew = not {"task.split", "task.split_column"}.isdisjoint(new.typed)
    if is_set_anew or not (facts and facts.layout and facts.split_column):
        return settings
    task = settings.task.model_copy(update={"split": facts.split, "split_column": facts.split_column})
    return settings.model_copy(update={"task": task})
