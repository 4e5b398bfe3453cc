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
    """It is saved in the new run's folder, so the earlier one may be deleted."""

    run: str
    leaders: dict[int, Leader]  # by their ids there, the best first
    given: dict[str, str]  # the user's own code, as it was then
    lessons: list[Lesson]
    hints: int  # which stay behind, since none could be taken back

    @classmethod
    def of(cls, folder: RunFolder, state: State) -> "Inheritance":
        ids = [*(state.answered.weights if state.answered else ()), *(node.id for node in state.leaders)]
        lessons = [lesson for pool in state.lessons for lesson in briefs.lessons(state, pool)]
        if not ids and not lessons:
            raise InputError(f"start_from: {folder.path} has no valid node and no lesson.")
        with closing(Solutions(folder.solutions)) as solutions:
            leaders = (
                {
                    node.id: Leader(
                        plan=state.expansions[node.expansion].plan, files=solutions.files(node.commit)
                    )
                    for node in state.ranked(map(state.nodes.__getitem__, set(ids)))
                }
                if ids
                else {}
            )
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
        return (
            f"Starting from {self.run}. Nodes taken: {nodes}. Lessons taken: {len(self.lessons)}. "
            f"Settings taken: {', '.join(taken) or 'none'}."
        ) + " Its hints stay behind: give those that still hold again." * bool(self.hints)

    def change(self, run: Run, node: int) -> Change:
        """Return a leader's changes, made to the user's code as it is now. Raises ValueError if that may not run."""
        leader, now = self.leaders[node], run.problem.given.files if run.problem.given else self.given
        locked, files = [PRIVATE, *run.context.rules.locked], dict(now)
        for path in leader.files.keys() | self.given.keys():
            old, theirs = self.given.get(path), leader.files.get(path)
            if theirs == old or any(Path(path).is_relative_to(each) for each in locked):
                continue
            if theirs is None:
                files.pop(path, None)
            else:
                is_disputed = path in now and old not in (None, now[path])
                files[path] = merged_text(old or "", now[path], theirs) if is_disputed else theirs
        if files != now:
            check_change(run.context, now, files, run.context.rules.script)
        return Change(
            f"Node {node} of {Path(self.run).name}: {leader.plan}"[:4000], [], dict(sorted(files.items()))
        )


def inherit(settings: Settings) -> tuple[Settings, Inheritance | None]:
    """Return a new run's whole settings, and what it takes from start_from."""
    if not settings.start_from:
        return settings, None
    try:
        state = (folder := RunFolder(settings.start_from)).load()
    except InputError as error:
        raise InputError(f"start_from: {error}") from None
    return with_task_of(state.settings, settings), Inheritance.of(folder, state)
