"""Measure the engine beside its rivals. Replies are scripted, with a set latency, and solutions sleep."""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks import aide, engine, peers, verbs

CASES = {
    "aide": lambda root, options: aide.measure(root, options.rivals / "aide", latency=1, seconds=2, steps=20),
    "openevolve": lambda root, options: peers.measure("openevolve", root, options.rivals, 8, 1, 2, count=200),
    "shinka": lambda root, options: peers.measure("shinka", root, options.rivals, 8, 1, 2, count=200),
    "1": lambda root, _: engine.throughput(root, slots=1, latency=1, seconds=2, budget=120),
    "8": lambda root, _: engine.throughput(root, slots=8, latency=1, seconds=2, budget=120),
    "32": lambda root, _: engine.throughput(root, slots=32, latency=1, seconds=10, budget=150),
    "slow-model": lambda root, _: engine.throughput(root, 4, 5, 1, 150, "search.max_in_flight=128"),
    "start": lambda root, _: engine.start_up(root),
    "verbs": lambda root, _: verbs.measure(root, rows=2000),
    "verbs-large": lambda root, _: verbs.measure(root, rows=1_000_000),
    "constants": lambda root, _: engine.constants(root),
    "growth": lambda root, _: engine.growth(root, nodes=2000),
}

parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default all")
parser.add_argument(
    "--rivals", type=Path, default=Path(".venv"), help="holds their environments, made if missing"
)
parser.add_argument("--keep", type=Path, help="a new folder to keep the runs in")
parser.add_argument("--plot", type=Path, help="draw the slots of case 8 in this PNG file")
options = parser.parse_args()
if unknown := set(options.cases) - CASES.keys():
    parser.error(f"no such case: {', '.join(unknown)}")

with tempfile.TemporaryDirectory() as scratch:
    for name in options.cases or CASES:
        root = (options.keep or Path(scratch)).absolute() / name
        figures = CASES[name](root, options)
        print(name, json.dumps({key: round(value, 4) for key, value in figures.items()}), flush=True)
        if name == "8" and options.plot:
            engine.plot_slots(root / "run", options.plot)
