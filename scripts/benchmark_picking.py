"""How far features that an author picks by a command flatter the scores, on pure noise.

    .venv/bin/python scripts/benchmark_picking.py [SEEDS]

A scripted author picks 8 of 200 random columns for 400 random labels, so the true AUC is 0.5.
"""

import contextlib
import io
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from engineer import picker, write_noise
from scripted import search

CASES = {  # whether a command picks, and the folds
    "a command, which sees rows that other folds score": (True, 5),
    "a command, which sees no scored row": (True, 1),
    "`main.py`, in each fold": (False, 5),
}


def trial(case, seed):
    by_command, folds = CASES[case]
    with tempfile.TemporaryDirectory() as root, contextlib.redirect_stdout(io.StringIO()):
        settings = "search=extended", f"task.folds={folds}", "task.metric=roc_auc", "budget.nodes=1"
        result = search(
            picker(by_command), write_noise(Path(root, "data"), seed), Path(root, "run"), *settings
        )
        return result.best_score, result.final_score, *result.final_interval


if __name__ == "__main__":
    seeds = range(int([*sys.argv, 20][1]))
    print(
        "| Picked by | `best_score`: mean and spread | Mean `final_score` | Interval holds |\n|---|---|---|---|"
    )
    for case in CASES:
        with ProcessPoolExecutor(2) as pool:
            best, final, low, high = np.array(list(pool.map(trial, [case] * len(seeds), seeds))).T
        holds = f"{np.sum((low <= 0.5) & (high >= 0.5))} of {len(seeds)}"
        print(f"| {case} | {best.mean():.3f} ± {best.std():.3f} | {final.mean():.3f} | {holds} |", flush=True)
