"""One search in virtual time: the engine's own loop, tree actor and policy, on made-up parts."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

from mars_ray.llm.model import Price
from mars_ray.llm.tariff import Tariff
from mars_ray.loop import run as loop
from mars_ray.loop.calls import Caller
from mars_ray.loop.control import now
from mars_ray.loop.executor import Executor
from mars_ray.loop.hints import Hints
from mars_ray.loop.in_process import DirectHandle
from mars_ray.loop.search import Search
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.operators.context import Context
from mars_ray.search.reward import Reward
from mars_ray.search.tree import Tree
from mars_ray.settings import SearchSettings
from mars_ray.store import events as e
from mars_ray.store.folder import RunFolder
from mars_ray.store.state import State
from simulator import parts
from simulator.clock import in_virtual_time
from simulator.world import World

HOUR = 3600


@dataclass(frozen=True)
class Setup:
    world: World
    slots: int = 1
    seconds: float = 24 * HOUR
    node_budget: int | None = None
    search: SearchSettings = field(default_factory=SearchSettings)
    tree: type[Tree] = Tree
    limit: float = 4 * HOUR  # L
    author: type[parts.Author] = parts.Author


class Run:
    def __init__(self, setup: Setup, seed: int) -> None:
        self.setup = setup
        budget = {"time": setup.seconds, "node_time": setup.limit, "nodes": setup.node_budget}
        settings = {
            "task": {},
            "llm": {"model": "free"},
            "run_dir": "/",
            "search": setup.search,
            "budget": budget,
        }
        self.state = State(e.Started(settings=settings))
        self._storage = parts.Storage(self.state)
        self._problem = parts.Problem(setup.world, self._code_of)
        self.state.apply(e.Prepared(task=self._problem.facts, machine=parts.HARDWARE.machine))
        self.tree = self.state.tree = setup.tree(setup.search, Reward(True, setup.search.w, setup.limit, 0))
        self._author = setup.author(setup.world, seed, setup.limit, self.tree)
        self._runner = parts.Runner(setup.world, self._author, setup.slots)

    def finish(self, horizon: float | None = None) -> "Run":
        """Run to the end, or look no further than `horizon`."""
        in_virtual_time(self._search(horizon))
        state = self.state
        self.bests = [(0.0, 0.0)] + [  # with the true score of each node that validation put first
            (state.ended_at[node.id], 100 * (1 - self._code_of(node.id).solution.loss))
            for node in state.bests
            if node.score > 0
        ]
        self.busy = [
            (each.start, each.end) for each in state.executions.values() if each.purpose == "solution"
        ]
        return self

    def best_at(self, time: float) -> float:
        return [score for when, score in self.bests if when <= time][-1]

    def busy_share(self, start: float, end: float) -> float:
        seconds = sum(max(0, min(b, end) - max(a, start)) for a, b in self.busy)
        return seconds / (self.setup.slots * (end - start))

    @property
    def unexecuted_share(self) -> float:
        """Model time whose solution never started, or was killed at the deadline."""
        return 1 - self._runner.executed_writing / self._author.seconds

    def _code_of(self, node: int) -> parts.Code:
        return self._author.code(self._storage.files(self.state.nodes[node]))

    async def _search(self, horizon: float | None) -> None:
        state, setup, problem = self.state, self.setup, self._problem
        tree = DirectHandle(TreeActor(lambda: self._storage, now))
        executor = Executor(self._runner, tree, str)
        caller = Caller(None, state, None, setup.seconds)  # the made-up operators call no model
        caller.tariffs["free"] = Tariff(Price(0, 0, 0), counts_tokens=False)
        run = loop.Run(
            settings=state.settings,
            folder=RunFolder(Path()),
            problem=problem,
            context=Context(
                problem.facts, None, await executor.start([]), setup.limit / setup.world.folds, False, False
            ),
            tree=tree,
            asker=SimpleNamespace(caller=caller),
            executor=executor,
            provisions=SimpleNamespace(added_to=lambda job: job),
            publisher=SimpleNamespace(update=lambda *_: _at_once(tuple)),
            redact=str,
            hints=Hints(state),
            operator=self._author.operator,
            blocking=_at_once,
        )
        no_reflection = SimpleNamespace(on_node=lambda node: None)
        with suppress(TimeoutError):
            async with asyncio.timeout(horizon):
                self.stop = await Search(run, state, setup.seconds, no_reflection).search()
        assert not any("error in the engine" in notice.text for notice in state.notices), state.notices
        self.now = now()


async def _at_once(function, *args):
    return function(*args)
