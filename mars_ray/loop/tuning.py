"""Tuning the leading nodes' constants in slots that would otherwise idle. It calls no model."""

import math
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from mars_ray.errors import Stop
from mars_ray.loop.control import Group, is_disk_full, now
from mars_ray.loop.run import Run
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.loop.tunable import Finder, Tunable, measure
from mars_ray.operators.protocol import Change
from mars_ray.problem.protocol import Scored
from mars_ray.search.study import Observation, Span, Study, Values, best_first, has_stalled
from mars_ray.solution.ranges import with_values
from mars_ray.store.events import TUNE, Node, Tuned
from mars_ray.store.state import State

NODE_SHARE = 1 / 3  # of budget.nodes
TIME_NEEDED = 2.5  # times a node's run time, for a trial and for the node that it may become
RENEW_AFTER = 10  # trials, after which a study starts anew from all the results, and so may narrow
PAUSE = 4  # times a node's run time, between two nodes from one study


class Host(Protocol):
    """The search, as tuning sees it."""

    @property
    def seconds_left(self) -> float: ...

    @property
    def may_add(self) -> bool:
        """Whether another node may be made."""

    async def add_tuned(self, parent: Node, change: Change) -> bool:
        """Measure a child of a node. False means that there was no room for it."""

    def wake(self) -> None: ...


class Tuner:
    def __init__(self, run: Run, state: State, search: Host) -> None:
        self._run, self._search, self._finder = run, search, Finder(run)
        self._sign = 1 if run.problem.facts.higher_is_better else -1
        self._results = defaultdict[str, list[Observation]](list)  # by code, with signed scores
        for trial in state.tuned:
            self._note(trial)
        # By code: the best trial before a stop. It is run again, since it may not have become a node.
        self._to_rerun = {code: best_first(own)[0] for code, own in self._results.items()}
        self._nodes = sum(node.action == TUNE for node in state.nodes.values())
        self._leaders: Sequence[Node] = ()
        self._bases: dict[int, Tunable | None] = {}  # by leader
        self._best: dict[str, tuple[Values, Scored]] = {}  # by code: the best trial, until it has been judged
        self._trials, self._not_before = Group(), -math.inf
        self._is_on, self._is_resting = run.context.tunes, True

    @property
    def is_busy(self) -> bool:
        """Whether a node may yet come of its work."""
        return self._is_on and not self._is_resting and self._may_add

    @property
    def goes_first(self) -> bool:
        """Whether new steps should wait. The offline author only varies constants too, and would take every slot."""
        run = self._run
        is_blind = run.settings.search.guess_ranges and run.problem.facts.drafts_edit_given
        return is_blind and not run.settings.budget.nodes and self.is_busy

    @property
    def _may_add(self) -> bool:
        most = NODE_SHARE * (self._run.settings.budget.nodes or math.inf)
        return self._search.may_add and self._nodes + 1 <= most

    def follow(self, leaders: Sequence[Node]) -> None:
        self._leaders, self._is_resting = leaders, False
        self._trials.wake()

    async def tune(self) -> None:
        """Tune until cancelled. An error ends the tuning, but not the run."""
        try:
            async with self._trials:
                while self._is_on:
                    await self._step()
        except Exception as error:
            if isinstance(error, Stop) or is_disk_full(error, self._run.folder.path):
                raise
            await self._run.notice(f"Tuning met an error in the engine:\n{traceback.format_exc()}")
        finally:
            self._is_on = False
            self._search.wake()
            self._report_unused()

    def _report_unused(self) -> None:
        scores = [scored.score for _, scored in self._best.values()]
        score = max(scores, key=lambda score: self._sign * score, default=None)
        if score is not None and self._sign * (score - (self._leaders[0].score or 0)) > 0:
            self._run.notice(
                f"A tuning trial scored {score:.5g}, but the search ended before it could be checked. "
                "A resume takes it up."
            )

    async def _step(self) -> None:
        """Make a node of a clear gain, or start a trial until each slot has one waiting, or else wait."""
        bases = await self._leading_bases() if self._may_add else []
        base = next(filter(self._is_worth_trying, bases), None)
        due = [each for each in bases if each.code in self._best]
        if due and (base is None or now() >= self._not_before):
            await self._promote(due[0])
        elif base and len(self._trials) < self._run.executor.slots.count:
            await self._start_trial(base)
        elif not self._may_add or self._bases.keys() == {node.id for node in self._leaders}:
            if not self._trials and not base:
                self._is_resting = True
                self._search.wake()
            await self._trials.wait()

    async def _leading_bases(self) -> list[Tunable]:
        """Return the best leader of each code that has ranges."""
        self._bases = {
            node.id: self._bases[node.id] if node.id in self._bases else await self._finder.find(node)
            for node in self._leaders
        }
        bases: dict[str, Tunable] = {}
        for base in filter(None, self._bases.values()):
            bases.setdefault(base.code, base)
        self._best = {code: best for code, best in self._best.items() if code in bases}
        return list(bases.values())

    def _is_worth_trying(self, base: Tunable) -> bool:
        scores = [score for _, score in self._results[base.code]]
        has_time = self._search.seconds_left > TIME_NEEDED * base.node.seconds
        return has_time and (base.code in self._to_rerun or not has_stalled(scores, len(base.ranges)))

    async def _start_trial(self, base: Tunable) -> None:
        run = self._run
        known = [(base.values, self._sign * (base.node.score or 0)), *self._results[base.code]]
        if earlier := self._to_rerun.pop(base.code, None):
            if best_first([known[0], earlier])[0] is earlier and earlier[0].keys() == base.values.keys():
                self._trials.start(self._try(base, earlier[0], lambda score: None))
            return
        if base.study is None or not len(known) % RENEW_AFTER:
            by_key = {each.constant.key: Span(each.low, each.high, each.log) for each in base.ranges}
            seed = run.settings.seed + base.node.id + len(known)
            base.study = await run.blocking(Study, by_key, known, seed)
        number, values = await run.blocking(base.study.ask)
        repeated = [score for old, score in known if old == values]
        if repeated:  # integer ranges soon repeat their values
            base.study.tell(number, repeated[0])
            self._results[base.code].append((values, repeated[0]))
        else:
            self._trials.start(self._try(base, values, partial(base.study.tell, number)))

    async def _try(self, base: Tunable, values: Values, tell: Callable[[float | None], None]) -> None:
        scored, score = await measure(self._run, base.node, with_values(base.files, base.ranges, values))
        trial = Tuned(node=base.node.id, code=base.code, values=dict(values), score=score)
        tell(self._note(trial))
        best = self._best[base.code][1].score if base.code in self._best else base.node.score or 0
        if scored and self._sign * (scored.score - best) > 0:
            self._best[base.code] = values, Scored(scored.score, scored.predictions)
        await self._run.record(trial)

    def _note(self, trial: Tuned) -> float | None:
        signed = None if trial.score is None else self._sign * trial.score
        self._results[trial.code].append((trial.values, signed))
        return signed

    async def _promote(self, base: Tunable) -> None:
        """Make a node of the best trial, if it beats this leader beyond noise."""
        (values, scored), node = self._best.pop(base.code), base.node
        gain = self._sign * (scored.score - (node.score or 0))
        if scored.predictions:
            old = self._run.folder.predictions(node.id)
            interval = await self._run.blocking(self._run.problem.interval, scored.predictions, old)
            noise = (interval[1] - interval[0]) / 2 if interval else math.inf
        else:
            noise = await self._run.tree(TreeActor.run_noise)
        if gain > noise:
            changes = ", ".join(
                f"{each.constant.name} from {each.constant.value} to {values[each.constant.key]}"
                for each in base.ranges
                if values[each.constant.key] != each.constant.value
            )
            plan = f"Tuned, after trial {len(self._results[base.code])}: {changes}."
            change = Change(plan, [], with_values(base.files, base.ranges, values))
            self._nodes += await self._search.add_tuned(node, change)
            self._not_before = now() + PAUSE * node.seconds
