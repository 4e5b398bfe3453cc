"""Made-up operators, problem, runner and storage, for the engine's own loop to drive."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random
from statistics import fmean
from types import SimpleNamespace

from mars_ray.execution.job import Outcome
from mars_ray.execution.machine import Machine
from mars_ray.execution.runner import Hardware, JobResult, JobSpec
from mars_ray.loop.control import now
from mars_ray.operators.protocol import Change
from mars_ray.problem.data.task import CLEARLY
from mars_ray.problem.facts import TaskFacts
from mars_ray.problem.protocol import Lag, Scored
from mars_ray.search.tree import Tree
from simulator.world import DRAFT_CALLS, Solution, World

HARDWARE = Hardware(Machine(name="", sandbox="", python="", packages={}, cpus=1, memory=0), 1, 0, 0)


@dataclass(frozen=True)
class Code:
    """What a made-up solution's one file stands for."""

    key: int  # the k-th child of a solution is the same in every variant, which pairs the runs of a seed
    rng: Random
    solution: Solution
    attempt: int
    is_buggy: bool
    seconds: float
    writing: float
    losses: list[float]  # on each fold


class Author:
    """The operators. Each takes as long as its model calls would, and draws the result from the world."""

    def __init__(self, world: World, seed: int, limit: float, tree: Tree) -> None:
        self._world, self._seed, self._limit, self._tree = world, seed, limit, tree
        self._changes: dict[int, Solution] = {}  # by expansion
        self._children = Counter[int]()
        self._codes: list[Code] = []
        self.seconds = 0.0  # spent on calls

    def operator(self, name: str) -> SimpleNamespace:
        return SimpleNamespace(propose=getattr(self, name))

    def code(self, files) -> Code:
        return self._codes[int(files["code"])]

    async def draft(self, tools) -> Change:
        key, rng = self._child_of(self._seed)
        calls = DRAFT_CALLS if tools.settings.modular else 1
        change = self._write(key, rng, self._world.draft(rng), calls, attempt=0, draft=True)
        writing = self.code(change.files).writing
        if calls > 1:
            await self._call(writing * (1 - 1 / calls))
            await tools.check(change.files, self._limit)
        await self._call(writing / calls)
        return change

    async def improve(self, tools) -> Change:
        parent = self.code(tools.brief.parents[0].files)
        key, rng = self._child_of(parent.key)
        solution, luck = self._world.improve(parent.solution, rng), Random(f"twin {key}")
        siblings = [
            each for each in self._tree.vertices[tools.id].parent.children if each.id in self._changes
        ]
        running = sum(each.status == "in_flight" for each in siblings)
        if self._world.repeats(running, len(siblings) - running, luck):
            solution = self._changes[luck.choice(siblings).id]
        self._changes[tools.id] = solution
        change = self._write(key, rng, solution, calls=1, attempt=0)
        await self._call(self.code(change.files).writing)
        return change

    async def merge(self, tools) -> Change:
        first, partner = (self.code(parent.files) for parent in tools.brief.parents)
        common = self.code(tools.brief.common).solution if tools.brief.common else None
        key, rng = self._child_of(first.key)
        solution = self._world.merge(first.solution, partner.solution, common, rng)
        change = self._write(key, rng, solution, calls=1, attempt=0)
        await self._call(self.code(change.files).writing)
        return change

    async def debug(self, tools) -> Change:
        tools.repairs += 1
        last = self.code(tools.failure.files)
        solution = last.solution
        if last.seconds >= self._limit:
            solution = replace(solution, seconds=solution.seconds / 2)
        change = self._write(last.key, last.rng, solution, calls=1, attempt=last.attempt + 1)
        await self._call(self.code(change.files).writing)
        return change

    def _child_of(self, parent: int) -> tuple[int, Random]:
        self._children[parent] += 1
        return (key := hash((parent, self._children[parent]))), Random(key)

    def _write(self, key, rng, solution, calls: int, attempt: int, draft: bool = False) -> Change:
        writing, is_buggy = self._world.writing(calls, rng), self._world.is_buggy(draft, attempt, rng)
        seconds = solution.seconds * (rng.random() if is_buggy else 1)
        losses = self._world.fold_losses(solution, Random(f"noise {key}"))
        self._codes.append(Code(key, rng, solution, attempt, is_buggy, seconds, writing, losses))
        return Change("A plan.", [], {"code": str(len(self._codes) - 1)})

    async def _call(self, seconds: float) -> None:
        began = now()
        try:
            await asyncio.sleep(seconds)
        finally:
            self.seconds += now() - began


class Problem:
    """A score is 100 * (1 - loss). There is no trial and no ending."""

    given, rerun_factor, is_noisy = None, 0, False

    def __init__(self, world: World, code_of: Callable[[int], Code]) -> None:
        self._world, self._code_of = world, code_of
        self.facts = TaskFacts(
            goal="", metric="score", higher_is_better=True, measured="", baseline=0, folds=world.folds
        )

    def jobs(self, purpose, files, seconds) -> list[JobSpec]:
        count = {"solution": self._world.folds, "check": 1}.get(purpose, 0)
        return [JobSpec(files, (purpose, str(fold)), seconds) for fold in range(count)]

    def score(self, purpose, results) -> Scored | None:
        return (
            Scored(fmean(float(each.outcome.last_line) for each in results))
            if purpose == "solution"
            else None
        )

    def lag(self, results, rival) -> Lag | None:
        world, losses = self._world, self._code_of(int(rival.parent.name)).losses
        theirs = fmean(100 * (1 - losses[fold]) for fold in results)
        lag = Lag(self.score("solution", results.values()).score, theirs)
        half_width = 1.96 * 100 * world.noise * (2 * world.folds / len(results)) ** 0.5
        return lag if lag.difference < -CLEARLY * half_width else None

    def ending_seconds(self, member) -> list[float]:
        return []

    def explaining_seconds(self, member) -> float:
        return 0

    def is_perfect(self, score: float) -> bool:
        return False


class Runner:
    def __init__(self, world: World, author: Author, slots: int) -> None:
        self._world, self._author, self._slots = world, author, slots
        self.executed_writing = 0.0  # the seconds of calls whose solution ran to its end

    async def start(self, paths, owner) -> Hardware:
        owner.resize(self._slots)
        return HARDWARE

    async def run(self, job: JobSpec, monitor) -> JobResult:
        code, began, problem = self._author.code(job.files), now(), None
        (purpose, fold), folds = job.command, self._world.folds
        if purpose == "check":
            await asyncio.sleep(self._world.check)
        else:
            await asyncio.sleep(min(code.seconds / folds, job.seconds))
            self.executed_writing += code.writing * (fold == "0")
            problem = "It failed." if code.is_buggy or code.seconds / folds >= job.seconds else None
        score = 100 * (1 - code.losses[int(fold)])
        return JobResult(Outcome("exited", 0, "", repr(score), began, now()), problem)


class Storage:
    """Keeps each node's files in memory, and no journal."""

    def __init__(self, state) -> None:
        self._state, self._files = state, {}

    def replay(self):
        return self._state, set()

    def append(self, event) -> None:
        pass

    def save(self, node, parents, artifacts, is_leader) -> str:
        self._files[node.id] = artifacts.files
        return ""

    def files(self, node):
        return self._files[node.id]

    def log(self, node) -> str:
        return ""
