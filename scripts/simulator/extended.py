"""The studies of search=extended, on landscapes with validation noise and siblings that repeat each other."""

from dataclasses import replace

import numpy as np

from mars_ray.config import settings_from
from mars_ray.settings import SearchSettings
from simulator.run import HOUR, Run, Setup
from simulator.studies import Options, Rows, hours_to_match, margin
from simulator.world import ROUGH, drawn

EXTENDED = settings_from(["search=extended", "search.turns=1"]).search
UNFITTED = 100_000  # no landscape drawn from this seed on had a part in fitting the selection


def matching(options: Options) -> Rows:
    """When the mean true score reaches that of search=mars on one slot at 24 hours."""
    yield ["Folds", "Slots", "Search", "Seeds", *ROUGH]
    for folds in (1, 5):
        worlds = [replace(world, folds=folds) for world in ROUGH.values()]
        goals = [
            [Run(Setup(world), seed).finish().bests[-1][1] for seed in options.seeds(120)] for world in worlds
        ]
        for slots, horizon, count in (8, 5, 60), (64, 1.5, 16):
            for name, search in {"mars": SearchSettings(), "extended": EXTENDED}.items():
                hours, seeds, cells = np.arange(0, horizon + 0.01, 0.05), options.seeds(count), []
                for world, goal in zip(worlds, goals, strict=True):
                    runs = (
                        Run(Setup(world, slots, horizon * HOUR, search=search), seed).finish()
                        for seed in seeds
                    )
                    best = np.array([[run.best_at(hour * HOUR) for hour in hours] for run in runs])
                    cells.append(hours_to_match(hours, best, np.array(goal)))
                yield [str(folds), str(slots), name, str(len(seeds)), *cells]


def ablations(options: Options) -> Rows:
    """The mean true score over some landscapes, then each variant's paired difference from it."""
    cases = {  # folds, slots, hours and seeds. With no folds, each seed has a random landscape.
        "1 slot, 24 h": (1, 1, 24, 30),
        "8 slots, 2 h": (1, 8, 2, 30),
        "8 slots, 2 h, 5 folds": (5, 8, 2, 20),
        "64 slots, 0.6 h, 5 folds": (5, 64, 0.6, 8),
        "8 slots, 2 h, random": (None, 8, 2, 60),
    }
    mars = SearchSettings()
    variants = {  # changes to the settings, and to the world
        "search=mars": (dict(mars), {}),
        "search=greedy": (dict(SearchSettings(rule="greedy")), {}),
        "the paper's selection": (
            {key: getattr(mars, key) for key in ("rule", "c", "virtual_loss", "n_s")},
            {},
        ),
        "virtual_loss = 1": ({"virtual_loss": 1}, {}),
        "one draft a slot": ({"drafts_per_slot": 1}, {}),
        "merges gain nothing": ({}, {"carried": None}),
        "merges add half of the partner's gain": ({}, {"carried": 0.5}),
        "no pruning": ({"prune": False}, {}),
        "folds in turn": ({"parallel_folds": False}, {}),
    }

    def scores(case, search, changes):
        folds, slots, hours, seeds = case
        settings = EXTENDED.model_copy(update=search)

        def score(world, seed):
            setup = Setup(replace(world, **changes), slots, hours * HOUR, search=settings)
            return Run(setup, seed).finish().bests[-1][1]

        def worlds(seed):
            return (
                [replace(each, folds=folds) for each in ROUGH.values()] if folds else [drawn(UNFITTED + seed)]
            )

        return np.array(
            [np.mean([score(each, seed) for each in worlds(seed)]) for seed in options.seeds(seeds)]
        )

    yield ["True score", *cases]
    defaults = {case: scores(case, {}, {}) for case in cases.values()}
    yield ["**search=extended**", *(f"{x.mean():.1f} ± {margin(x):.1f}" for x in defaults.values())]
    for name, variant in variants.items():
        needs_folds = name in ("no pruning", "folds in turn")
        gains = [
            None if needs_folds and case[0] == 1 else scores(case, *variant) - base
            for case, base in defaults.items()
        ]
        yield [name, *("" if x is None else f"{x.mean():+.2f} ± {margin(x):.2f}" for x in gains)]
