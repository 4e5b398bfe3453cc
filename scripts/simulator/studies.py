"""The studies. Each yields the rows of one table, its header first."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import t as student

from mars_ray.search.tree import Tree
from mars_ray.settings import SearchSettings
from simulator import speed
from simulator.run import HOUR, Run, Setup
from simulator.variants import NoVirtualLoss, RankScaling
from simulator.world import LANDSCAPES, World

Rows = Iterator[list[str]]
Array = NDArray[np.float64]
Variant = Callable[[Setup, int], float]  # the best score at the deadline, for a seed
LIFTED = SearchSettings(max_in_flight=10**6)


@dataclass(frozen=True)
class Options:
    effort: float = 1
    plots: Path | None = None

    def seeds(self, count: int) -> range:
        return range(max(2, round(count * self.effort)))


def changed(tree: type[Tree] = Tree, **search: Any) -> Variant:
    def best(setup: Setup, seed: int) -> float:
        return Run(replace(setup, tree=tree, search=SearchSettings(**search)), seed).finish().bests[-1][1]

    return best


def independent(setup: Setup, seed: int) -> float:
    return max(changed()(replace(setup, slots=1), seed + 10**6 * slot) for slot in range(setup.slots))


def sweep(setting: str, *values: float) -> dict[str, Variant]:
    return {f"{setting} = {value}": changed(Tree, **{setting: value}) for value in values}


def margin(values: Array) -> float:
    return float(student.ppf(0.975, len(values) - 1) * values.std(ddof=1) / len(values) ** 0.5)


def hours_to_match(hours: Array, best: Array, goal: Array) -> str:
    """When the mean of some runs' curves reaches the mean goal. The interval is bootstrapped over seeds."""
    rng = np.random.default_rng(0)
    pairs = [(best, goal)] + [(rng.choice(best, len(best)), rng.choice(goal, len(goal))) for _ in range(400)]
    reached = [np.argmax([*(some.mean(axis=0) >= aim.mean()), True]) for some, aim in pairs]
    shown = reached[0], *np.quantile(reached[1:], [0.025, 0.975], method="nearest")
    when, low, high = (f"{hours[i]:.3g}" if i < len(hours) else f"over {hours[-1]:g}" for i in shown)
    return f"{when} ({low} to {high})"


def compare(title: str, setup: Setup, variants: dict[str, Variant], seeds: range, call: float = 122) -> Rows:
    """The defaults' mean best score, then each variant's paired difference from it, with 95% intervals."""
    setups = [replace(setup, world=replace(world, call=call)) for world in LANDSCAPES.values()]

    def scores(variant: Variant) -> Array:
        return np.array([[variant(each, seed) for seed in seeds] for each in setups])

    defaults = scores(changed())
    yield [f"**{title}, {len(seeds)} seeds**", *(f"{x.mean():.1f} ± {margin(x):.1f}" for x in defaults)]
    for name, variant in variants.items():
        yield [name, *(f"{x.mean():+.2f} ± {margin(x):.2f}" for x in scores(variant) - defaults)]


def method(options: Options) -> Rows:
    yield ["Best score", *LANDSCAPES]
    paper = {"greedy": changed(rule="greedy"), "vanilla (w = 0)": changed(w=0)} | sweep("w", -0.15)
    paper |= sweep("n_i", 1, 4)
    ours = {"no virtual loss": changed(NoVirtualLoss), "a tree for each slot": independent}
    rank = {"rank scaling": changed(RankScaling)}
    yield from compare("1 slot, 24 h", Setup(World()), paper, options.seeds(120))
    yield from compare("8 slots, 6 h", Setup(World(), 8, 6 * HOUR), paper | ours | rank, options.seeds(80))
    wide = {"greedy": paper["greedy"]} | sweep("n_i", 4) | ours
    yield from compare("64 slots, 3 h", Setup(World(), 64, 3 * HOUR), wide, options.seeds(16))


def defaults(options: Options) -> Rows:
    yield ["Best score", *LANDSCAPES]
    variants = sweep("n_s", 2, 10) | sweep("c", 0.1, 0.5)
    yield from compare("1 slot, 24 h", Setup(World()), variants, options.seeds(120))
    yield from compare("8 slots, 6 h", Setup(World(), 8, 6 * HOUR), variants, options.seeds(80))
    wide = sweep("n_s", 2, 40) | sweep("c", 0.1)
    yield from compare("64 slots, 3 h", Setup(World(), 64, 3 * HOUR), wide, options.seeds(16))


def in_flight(options: Options) -> Rows:
    yield ["Best score", *LANDSCAPES]
    variants, slow = sweep("max_in_flight", 8, 32), 5 * World().run
    setup = Setup(World(), 4)
    yield from compare("4 slots, slow model, 24 h", setup, variants, options.seeds(60), slow)
    setup = Setup(World(), 4, 1000 * HOUR, node_budget=200)
    yield from compare("4 slots, slow model, 200 nodes", setup, variants, options.seeds(100), slow)
    setup = Setup(World(), 8, node_budget=40)
    yield from compare("8 slots, 40 nodes", setup, sweep("max_in_flight", 32), options.seeds(200))


def scaling(options: Options) -> Rows:
    """When the mean best score reaches one slot's at 24 hours."""
    yield ["Slots", "Seeds", "Ideal, hours", *LANDSCAPES]
    curves = dict[tuple[str, int], tuple[Array, Array]]()
    plan = (1, 24, 300), (2, 24, 100), (4, 16, 100), (8, 8, 200), (16, 6, 50), (64, 4, 16), (256, 3, 6)
    for slots, horizon, count in plan:
        hours, seeds, cells = np.linspace(0, horizon, 10 * horizon + 1), options.seeds(count), []
        for name, world in LANDSCAPES.items():
            runs = (Run(Setup(world, slots), seed).finish(horizon * HOUR) for seed in seeds)
            best = np.array([[run.best_at(hour * HOUR) for hour in hours] for run in runs])
            curves[name, slots] = hours, best
            cells.append(hours_to_match(hours, best, curves[name, 1][1][:, -1]))
        if slots > 1:
            yield [str(slots), str(len(seeds)), f"{24 / slots:.2g}", *cells]
    if options.plots:
        from simulator import plots

        plots.scaling(curves, options.plots / "sim-scaling.png")


def steady(run: Run) -> float:
    return run.busy_share(0.4 * run.setup.seconds, 0.85 * run.setup.seconds)


def busy(options: Options) -> Rows:
    yield ["Slots", "Call", "Run", "Budget", "Busy, steady", "Whole run", "Last 5%", "Never executed"]
    cases = [(1, 1, 2, 300), (8, 1, 2, 300), (32, 1, 10, 300), (4, 10, 2, 900)]
    cases += [(1, 122, 440, 86400), (8, 122, 440, 86400), (1, 122, 3600, 86400), (8, 122, 3600, 86400)]
    for slots, call, seconds, budget in cases:
        world = replace(LANDSCAPES["families"], call=call, run=seconds)
        search = LIFTED if call > seconds else SearchSettings()
        setup = Setup(world, slots, budget, search=search, limit=budget / 6)
        runs = (Run(setup, seed).finish() for seed in options.seeds(15))
        shares = [
            (
                steady(run),
                run.busy_share(0, budget),
                run.busy_share(0.95 * budget, budget),
                run.unexecuted_share,
            )
            for run in runs
        ]
        times = (f"{time:,} s" for time in (call, seconds, budget))
        yield [str(slots), *times, *(f"{share:.1%}" for share in np.mean(shares, axis=0))]
    if options.plots:
        from simulator import plots

        ratios, lines = [0.03, 0.1, 0.3, 1, 2, 3, 5], {}
        for name, search in {"4 (default)": SearchSettings(), "lifted": LIFTED}.items():
            setups = [Setup(World(call=440 * ratio), 4, 48 * HOUR, search=search) for ratio in ratios]
            lines[name] = [fmean(steady(Run(s, i).finish()) for i in options.seeds(5)) for s in setups]
        plots.busy(ratios, lines, options.plots / "sim-busy.png")


def calibration(options: Options) -> Rows:
    """Searches as small as the published ones, 41 nodes each."""
    yield ["Landscape", "Beat their parent", "Gain at p10, 25, 50, 75, 90"]
    for name, world in LANDSCAPES.items():
        trees = (Run(Setup(world, node_budget=41), seed).finish().tree for seed in options.seeds(200))
        pairs = [(v.score, c.score) for tree in trees for v in tree.vertices.values() for c in v.children]
        gains = np.array([(child - parent) / (100 - parent) for parent, child in pairs])
        gains = gains[~np.isnan(gains)]
        quantiles = np.percentile(gains, [10, 25, 50, 75, 90])
        yield [name, f"{np.mean(gains > 0):.0%}", ", ".join(f"{gain:+.1%}" for gain in quantiles)]


def selection(options: Options) -> Rows:
    """Measured, not simulated."""
    sizes = [round(size * options.effort) for size in (10_000, 100_000)]
    yield ["Tree", *(f"{size:,} nodes" for size in sizes)]
    for name, search in {
        "default": SearchSettings(),
        "c = 0.05, n_s = 20": SearchSettings(c=0.05, n_s=20),
    }.items():
        costs = speed.costs(LANDSCAPES["families"], search, sizes)
        yield [name, *(f"{ms:.2f} ms at depth {depth:.0f}" for ms, depth in costs)]


STUDIES = {s.__name__: s for s in (calibration, scaling, busy, method, defaults, in_flight, selection)}
