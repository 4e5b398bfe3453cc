"""Finding which constants of a node can be tuned, and measuring it with other values."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from mars_ray.errors import GaveUp
from mars_ray.loop import measuring
from mars_ray.loop.run import Run
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.problem.protocol import Scored
from mars_ray.search.study import Study, Values
from mars_ray.solution import constants, ranges
from mars_ray.solution.files import Files, changed_names, fingerprint
from mars_ray.solution.ranges import Range, with_values
from mars_ray.store.events import Node


@dataclass
class Tunable:
    """A node whose constants have ranges."""

    node: Node
    files: Files
    ranges: Sequence[Range]
    code: str  # the fingerprint of all but those constants, which nodes that share a study have in common
    study: Study | None = None

    @property
    def values(self) -> Values:
        return {each.constant.key: each.constant.value for each in self.ranges}


class Finder:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._affects_score: dict[str, bool] = {}  # by a constant's key
        self._told: set[str] = set()

    async def find(self, node: Node) -> Tunable | None:
        run = self._run
        files = await run.tree(TreeActor.files, node)
        found, unread = await run.blocking(self._ranges, files)
        matters = await asyncio.gather(*(self._matters(node, files, each) for each in found))
        found = list(compress(found, matters))
        for line in set(unread) - self._told:
            self._told.add(line)
            await run.notice(
                f"This is not tuned: {line[:200]}\nIt takes a named number that is not protected, and a range "
                "such as `# tune: 0.01 to 0.3 log`, which must be above 0 for `log`."
            )
        blank = with_values(files, found, defaultdict(int))
        return Tunable(node, files, found, await run.blocking(fingerprint, blank)) if found else None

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
        """Whether a constant affects the score. Tuning would leave one that does not at an arbitrary value."""
        if span.is_guessed and (key := span.constant.key) not in self._affects_score:
            for value in (span.high, span.low):
                _, score = await measure(self._run, node, with_values(files, [span], {key: value}))
                if score != node.score:
                    self._affects_score[key] = True
                    break
            self._affects_score.setdefault(key, False)
        return not span.is_guessed or self._affects_score[span.constant.key]


async def measure(run: Run, node: Node, files: Files) -> tuple[Scored | None, float | None]:
    """Run a variant of a node in spare slots. One that is dropped between folds gets an estimate for a score."""
    # A much slower solution would cost the ending more than tuning can gain.
    seconds = min(run.context.seconds, 10 + 4 * node.seconds / run.problem.facts.folds)
    try:
        measured = await measuring.run_jobs(run, "tuning", files, seconds, None, False, node.id)
    except GaveUp:
        return None, None
    if measured.scored:
        return measured.scored, measured.scored.score
    return None, (node.score or 0) + measured.lag.difference if measured.lag else None
