"""Draft: a new solution, written in one conversation or in the paper's stages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from pydantic import BaseModel, Field, model_validator

from mars_ray.operators import debug, improve, reading
from mars_ray.operators.context import Authoring, Digest, Repair
from mars_ray.operators.protocol import Change, Tools
from mars_ray.prompts.reading import Text, record
from mars_ray.prompts.request import Attempt
from mars_ray.search.lessons import Lesson
from mars_ray.solution.files import Files, diff

CHECK_SECONDS = 60


class ModulePlan(BaseModel, frozen=True):
    path: str = Field(pattern=r"^([A-Za-z_]\w*/)*[A-Za-z_]\w*\.py$", max_length=100)
    purpose: Text  # its job and its public functions


class Decomposition(BaseModel, frozen=True):
    modules: list[ModulePlan] = Field(min_length=1, max_length=8)  # in dependency order

    @model_validator(mode="after")
    def _paths_are_free(self) -> Self:
        paths = [module.path for module in self.modules]
        is_repeated = len({*paths, "main.py", "predict.py", "check.py"}) != len(paths) + 3
        if is_repeated or any(path.startswith("input/") for path in paths):
            raise ValueError(
                "each module needs a path of its own, and not main.py, predict.py, check.py or under input/"
            )
        return self


@dataclass(frozen=True)
class Draft(Authoring):
    """Replies: commands and edits, then the idea in prose with a `Lessons:` line."""

    role = "draft"
    family: str
    digest: Digest
    lessons: list[Lesson]  # of both pools
    is_first: bool
    modular: bool


@dataclass(frozen=True)
class ProposeIdea(Authoring):
    """Reply: prose, ending in a line such as `Lessons: S1, S4`."""

    role = "idea"
    family: str
    tried: list[Attempt]
    lessons: list[Lesson]
    baseline: bool


@dataclass(frozen=True)
class Decompose(Authoring):
    """Reply: Decomposition."""

    role = "decompose"
    idea: str


@dataclass(frozen=True)
class WriteModule(Authoring):
    """Reply: a FILE block for module.path."""

    role = "module"
    idea: str
    modules: Sequence[ModulePlan]
    module: ModulePlan
    files: Files
    lessons: list[Lesson]  # of the debug pool


@dataclass(frozen=True)
class WriteCheck(Authoring):
    """Reply: a FILE block for check.py."""

    role = "check"
    files: Files
    seconds: float


@dataclass(frozen=True)
class WriteMain(Authoring):
    """Reply: FILE blocks for main.py and predict.py. With no files, they are the whole solution."""

    role = "main"
    idea: str
    files: Files
    lessons: list[Lesson]  # of the debug pool


async def propose(tools: Tools) -> Change:
    families = tools.brief.families
    if tools.brief.hint:
        families = [f"whichever best acts on this hint of the user's: {tools.brief.hint}"]
    family = await tools.pick_theme(families)
    brief, context, seed = tools.brief, tools.context, tools.seed
    if brief.parents:  # there is code that every solution must build on
        return await improve.propose(tools, family)
    if brief.digest:
        shown, is_first = brief.lessons + await tools.lessons("debug"), brief.best_score is None
        draft = Draft(context, family, brief.digest, shown, is_first, tools.settings.modular, seed=seed)
        return await tools.edit(draft, {}, shown)
    return await _in_stages(tools, family)


async def _in_stages(tools: Tools, family: str) -> Change:
    """Draft as the paper does: an idea, its modules one by one, a check, and the scripts."""
    brief, context, seed = tools.brief, tools.context, tools.seed
    request = ProposeIdea(context, family, brief.siblings, brief.lessons, brief.wants_baseline, seed=seed)
    idea = await tools.ask(request, reading.idea(brief.lessons))
    await tools.announce(idea.plan)
    lessons = await tools.lessons("debug")
    files: Files = {}
    cited = list(idea.cited)
    if tools.settings.modular:
        modules = (await tools.ask(Decompose(context, idea.plan), record(Decomposition))).modules
        for module in modules:
            write = WriteModule(context, idea.plan, modules, module, files, lessons, seed=seed)
            written = await tools.edit(write, files, lessons, unfinished=module.path)
            files, cited = written.files, cited + written.cited
        files = await _checked(tools, files)
    main = await tools.edit(WriteMain(context, idea.plan, files, lessons, seed=seed), files, lessons)
    return Change(idea.plan, list(dict.fromkeys(cited + main.cited)), main.files)


async def _checked(tools: Tools, files: Files) -> Files:
    """Exercise the modules, and repair them, before a full run is spent on them."""
    seconds = min(CHECK_SECONDS, tools.context.seconds)
    request = WriteCheck(tools.context, files, seconds, seed=tools.seed)
    files = (await tools.edit(request, files, unfinished="check.py")).files
    failure, earlier = await tools.check(files, seconds), list[Attempt]()
    while failure and tools.repairs < tools.settings.n_d:
        repair = await debug.repair(tools, replace(failure, earlier=earlier), "check.py")
        after = await tools.check(repair.files, seconds, urgent=True)
        change = diff(files, repair.files)
        tools.learn(
            Repair(failure.problem, failure.log, repair.plan, change, after.problem if after else None)
        )
        files, failure, earlier = repair.files, after, [*earlier, Attempt(repair.plan, "still failed")]
    return {path: text for path, text in files.items() if path != "check.py"}
