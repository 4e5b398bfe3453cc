"""OpenEvolve and ShinkaEvolve, against the same latency, solution time and share of bugs.

Each runs with no sandbox, no data and one model call for each solution, which all favours it.
"""

import os
import random
import subprocess
import time

from model_server import ModelServer

from benchmarks.engine import BUGGY, steady
from benchmarks.environments import python_with

SOLUTION = """\
# EVOLVE-BLOCK-START
SLOPE = 0.5
# more here
# EVOLVE-BLOCK-END
"""
REPLY = """<NAME>slope</NAME><DESCRIPTION>Try another slope.</DESCRIPTION><DIFF>
<<<<<<< SEARCH
# more here
=======
SLOPE = {slope}
# more here
>>>>>>> REPLACE
</DIFF>"""
# OpenEvolve imports it, and ShinkaEvolve runs it.
EVALUATOR = """
import json, pathlib, runpy, sys, time

def evaluate(path):
    began = time.time()
    time.sleep({seconds})
    slope = runpy.run_path(path)["SLOPE"]
    with open({log!r}, "a") as log:
        print(began, time.time(), file=log)
    return dict(combined_score=slope or 0.0)

if __name__ == "__main__":
    metrics, results = evaluate(sys.argv[2]), pathlib.Path(sys.argv[4])
    results.mkdir(parents=True, exist_ok=True)
    (results / "metrics.json").write_text(json.dumps(metrics))
    (results / "correct.json").write_text(json.dumps(dict(correct=metrics["combined_score"] > 0, error=None)))
"""
OPENEVOLVE = """
import sys
from openevolve import run_evolution
from openevolve.config import Config

if __name__ == "__main__":
    url, slots, count = sys.argv[1], *map(int, sys.argv[2:])
    llm = dict(primary_model="scripted", api_base=url, api_key="none")
    evaluator = dict(parallel_evaluations=slots, cascade_evaluation=False)
    run_evolution("initial.py", "evaluate.py", Config.from_dict(dict(llm=llm, evaluator=evaluator)), count, "out")
"""
SHINKA = """
import os, sys
os.cpu_count = lambda: 64  # it would otherwise run no more solutions than there are cores
from shinka.core import EvolutionConfig, ShinkaEvolveRunner
from shinka.database import DatabaseConfig
from shinka.launch import LocalJobConfig

url, slots, count = sys.argv[1], *map(int, sys.argv[2:])
evolution = EvolutionConfig(
    llm_models=[f"local/scripted@{url}"], embedding_model=None, patch_types=["diff"], patch_type_probs=[1.0],
    num_generations=count, results_dir="out", enable_controlled_oversubscription=True,
)
ShinkaEvolveRunner(
    evolution, LocalJobConfig(), DatabaseConfig(), verbose=False, max_evaluation_jobs=slots, max_proposal_jobs=2 * slots
).run()
"""
PEERS = {"openevolve": ("openevolve==0.4.1", OPENEVOLVE), "shinka": ("shinka-evolve==0.0.7", SHINKA)}


def measure(name, root, environments, slots, latency, seconds, count):
    (package, program), log, generator = PEERS[name], root / "runs.log", random.Random(0)
    python = python_with(environments / name, package)
    root.mkdir(parents=True)
    (root / "initial.py").write_text(SOLUTION)
    (root / "evaluate.py").write_text(EVALUATOR.format(seconds=seconds, log=str(log)))
    (root / "search.py").write_text(program)

    def answer(system, user):
        time.sleep(latency)
        return REPLY.format(slope=None if generator.random() < BUGGY else generator.random())

    with ModelServer(answer) as server, open(root / "output.log", "w") as output:
        variables = {"PATH": os.environ["PATH"], "SHINKA_PRICING_MODE": "offline"}
        command = [python, "search.py", server.url, str(slots), str(count)]
        subprocess.run(command, cwd=root, env=variables, stdout=output, stderr=output, check=True)
    runs = sorted(tuple(map(float, line.split())) for line in log.read_text().splitlines())
    end = runs[-slots][0]
    return steady(runs, slots, runs[0][0] + (end - runs[0][0]) / 4, end)
