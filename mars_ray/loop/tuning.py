"""Tuning the leading nodes' constants in slots that would otherwise idle. It calls no model."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from statistics import stdev

from mars_ray.errors import GaveUp
from mars_ray.loop import measuring
from mars_ray.loop.control import Group, now
from mars_ray.loop.run import Run
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.operators.protocol import Change
from mars_ray.problem.noise import is_noisy
from mars_ray.problem.protocol import Scored
from mars_ray.search.study import Span, Study, Values, has_stalled
from mars_ray.solution import constants, ranges
from mars_ray.solution.files import Files, changed_names, fingerprint
from mars_ray.solution.ranges import Range, with_values
from mars_ray.store.events import Node, Tuned
from mars_ray.store.state import State

TIME_NEEDED = 2.5  # times a node's run time, for a trial and for the node that it may become
RENEW_AFTER = 10  # trials, after which a study starts anew from all the results, and so may narrow
PAUSE = 4  # times a node's run time, between two nodes from one study


@dataclass
class Base:
    """A leading node whose constants have ranges."""

    node: Node
    files: Files
    ranges: Sequence[Range]
    code: str  # the fingerprint of all but those constants, which nodes that share a study have in common
    study: Study | None = None

    @property
    def values(self) -> Values:
        return {each.constant.key: each.constant.value for each in self.ranges}


class Tuner:
    def __init__(
        self,
        run: Run,
        state: State,
        seconds_left: Callable[[], float],
        add_node: Callable[[Node, Change], Awaitable[None]],
        on_rest: Callable[[], None],
    ) -> None:
        """`add_node` measures a child of a node, and `on_rest` is called when there is nothing left to try."""
        self._run, self._seconds_left, self._add_node, self._on_rest = run, seconds_left, add_node, on_rest
        self._sign = 1 if run.problem.facts.higher_is_better else -1
        self._results = defaultdict[str, list[tuple[Values, float | None]]](
            list
        )  # by code, with signed scores
        for trial in state.tuned:
            self._note(trial)
        # By code: the best trial before a stop. It is run again, since it may not have become a node.
        self._owed = {code: max(own, key=_score_of) for code, own in self._results.items()}
        self._leaders: Sequence[Node] = ()
        self._bases: dict[int, Base | None] = {}  # by leader
        self._best: dict[str, tuple[Values, Scored]] = {}  # by code: the best trial, until it has been judged
        self._trials, self._not_before = Group(), -math.inf
        self._mattering: dict[str, bool] = {}  # by a constant's key
        self._told: set[str] = set()
        self.is_resting = True

    def follow(self, leaders: Sequence[Node]) -> None:
        self._leaders, self.is_resting = leaders, False
        self._trials.wake()

    async def tune(self) -> None:
        """Keep a trial waiting for each slot, and make nodes of the clear gains, until cancelled."""
        async with self._trials:
            while True:
                bases = await self._leading_bases()
                base = next(filter(self._is_worth_trying, bases), None)
                due = [each for each in bases if each.code in self._best]
                if due and (base is None or now() >= self._not_before):
                    await self._promote(due[0])
                elif base and len(self._trials) < self._run.executor.slots.count:
                    await self._start_trial(base)
                else:
                    if not self._trials and not base and self._bases.keys() == {n.id for n in self._leaders}:
                        self.is_resting = True
                        self._on_rest()
                    await self._trials.wait()

    async def _leading_bases(self) -> list[Base]:
        """Return the best leader of each code that has ranges."""
        self._bases = {
            node.id: self._bases[node.id] if node.id in self._bases else await self._base(node)
            for node in self._leaders
        }
        bases: dict[str, Base] = {}
        for base in filter(None, self._bases.values()):
            bases.setdefault(base.code, base)
        self._best = {code: best for code, best in self._best.items() if code in bases}
        return list(bases.values())

    async def _base(self, node: Node) -> Base | None:
        run = self._run
        files = await run.tree(TreeActor.files, node)
        found, unread = await run.blocking(self._ranges, files)
        matters = await asyncio.gather(*(self._matters(node, files, each) for each in found))
        found = list(compress(found, matters))
        for line in set(unread) - self._told:
            self._told.add(line)
            await run.notice(f"This is not tuned. Give a range as `# tune: 0.01 to 0.3 log`: {line[:200]}")
        blank = with_values(files, found, defaultdict(int))
        return Base(node, files, found, await run.blocking(fingerprint, blank)) if found else None

    def _ranges(self, files: Files) -> tuple[list[Range], list[str]]:
        rules, given = self._run.context.rules, self._run.problem.given
        may_guess = given and self._run.settings.search.guess_ranges
        if not may_guess and not any(map(ranges.DECLARATION.search, files.values())):
            return [], []

        def is_free(constant: constants.Constant) -> bool:
            path, other = constant.path, -2 * constant.value - 1
            return path not in rules.locked_names or not changed_names(
                files, {**files, path: constant.written(other, files[path])}, rules.locked_names
            )

        found = list(filter(is_free, constants.find(files, rules.locked)))
        declared, unread = ranges.declared(files, found)
        if given and may_guess and not declared:
            return ranges.guessed(found, constants.find(given.files, rules.locked)), unread
        return declared, unread

    async def _matters(self, node: Node, files: Files, span: Range) -> bool:
        """Whether a constant bears on the score. A guessed one that does not would end up at any value."""
        if span.is_guessed and (key := span.constant.key) not in self._mattering:
            for value in (span.high, span.low):
                if (await self._measure(node, with_values(files, [span], {key: value})))[1] != node.score:
                    self._mattering[key] = True
                    break
            self._mattering.setdefault(key, False)
        return not span.is_guessed or self._mattering[span.constant.key]

    def _is_worth_trying(self, base: Base) -> bool:
        scores = [score for _, score in self._results[base.code]]
        has_time = self._seconds_left() > TIME_NEEDED * base.node.seconds
        return has_time and (base.code in self._owed or not has_stalled(scores, len(base.ranges)))

    async def _start_trial(self, base: Base) -> None:
        run = self._run
        known = [(base.values, self._sign * (base.node.score or 0)), *self._results[base.code]]
        if owed := self._owed.pop(base.code, None):
            if _score_of(owed) > _score_of(known[0]) and owed[0].keys() == base.values.keys():
                self._trials.start(self._try(base, owed[0], lambda score: None))
            return
        if base.study is None or not len(known) % RENEW_AFTER:
            by_key = {each.constant.key: Span(each.low, each.high, each.log) for each in base.ranges}
            base.study = await run.blocking(
                Study, by_key, known, run.settings.seed + base.node.id + len(known)
            )
        number, values = await run.blocking(base.study.ask)
        repeated = [score for old, score in known if old == values]
        if repeated:  # whole numbers soon run out
            base.study.tell(number, repeated[0])
            self._results[base.code].append((values, repeated[0]))
        else:
            self._trials.start(self._try(base, values, partial(base.study.tell, number)))

    async def _try(self, base: Base, values: Values, tell: Callable[[float | None], None]) -> None:
        scored, score = await self._measure(base.node, with_values(base.files, base.ranges, values))
        trial = Tuned(node=base.node.id, code=base.code, values=dict(values), score=score)
        tell(self._note(trial))
        best = self._best[base.code][1].score if base.code in self._best else base.node.score or 0
        if scored and self._sign * (scored.score - best) > 0:
            self._best[base.code] = values, Scored(scored.score, scored.predictions)
        await self._run.record(trial)

    async def _measure(self, node: Node, files: Files) -> tuple[Scored | None, float | None]:
        """Run a variant of a node in spare slots. One that is dropped between folds gets an estimate for a score."""
        run = self._run
        # A much slower solution would cost the ending more than tuning can gain.
        seconds = min(run.context.seconds, 10 + 4 * node.seconds / run.problem.facts.folds)
        try:
            measured = await measuring.run_jobs(run, "tuning", files, seconds, None, False, node.id)
        except GaveUp:
            return None, None
        if measured.scored:
            return measured.scored, measured.scored.score
        return None, (node.score or 0) + measured.lag.difference if measured.lag else None

    def _note(self, trial: Tuned) -> float | None:
        signed = None if trial.score is None else self._sign * trial.score
        self._results[trial.code].append((trial.values, signed))
        return signed

    async def _promote(self, base: Base) -> None:
        """Make a node of the best trial, if it beats this leader beyond noise."""
        (values, scored), node = self._best.pop(base.code), base.node
        gain, noise = self._sign * (scored.score - (node.score or 0)), 0.0
        if scored.predictions:
            old = self._run.folder.predictions(node.id)
            interval = await self._run.blocking(self._run.problem.interval, scored.predictions, old)
            noise = (interval[1] - interval[0]) / 2 if interval else math.inf
        elif is_noisy(node.runs):
            noise = 2 * 2**0.5 * stdev(node.runs)
        if gain > noise:
            changes = ", ".join(
                f"{each.constant.name} from {each.constant.value} to {values[each.constant.key]}"
                for each in base.ranges
                if values[each.constant.key] != each.constant.value
            )
            plan = f"Tuned in {len(self._results[base.code])} trials: {changes}."
            await self._add_node(node, Change(plan, [], with_values(base.files, base.ranges, values)))
            self._not_before = now() + PAUSE * node.seconds


def _score_of(result: tuple[Values, float | None]) -> float:
    return -math.inf if result[1] is None else result[1]
