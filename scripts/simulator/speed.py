"""What one selection and its back-propagation cost in a large tree. Measured, in CPU time."""

import time
from collections import deque
from collections.abc import Iterator
from random import Random
from statistics import median

from mars_ray.search.reward import Reward
from mars_ray.search.tree import ROOT, Tree
from mars_ray.settings import SearchSettings
from simulator.world import Solution, World

IN_FLIGHT = 16
SAMPLE = 500


def costs(world: World, search: SearchSettings, sizes: list[int]) -> Iterator[tuple[float, float]]:
    """At each size, the median milliseconds and depth of the last expansions. Each makes one node."""
    rng, tree = Random(0), Tree(search, Reward(False, search.w, 14400, baseline=1))
    solutions: dict[int, Solution] = {}
    recent: deque[tuple[float, int]] = deque(maxlen=SAMPLE)
    for expansion in range(1, max(sizes) + 1):
        landing, fails = expansion - IN_FLIGHT, rng.random() < 0.1
        start = time.thread_time()
        choice = tree.select(True)
        assert choice is not None
        tree.start(expansion, choice)
        if landing > 0 and fails:
            tree.fail(landing)
        elif landing > 0:
            tree.succeed(landing, solutions[landing].loss, solutions[landing].seconds)
        recent.append((time.thread_time() - start, expansion))
        draft = choice.parent == ROOT
        solutions[expansion] = world.draft(rng) if draft else world.improve(solutions[choice.parent], rng)
        if expansion in sizes:
            depths = (sum(1 for _ in tree.vertices[id].path()) - 1 for _, id in recent)
            yield 1000 * median(seconds for seconds, _ in recent), median(depths)
