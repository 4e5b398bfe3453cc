"""AIDE (PyPI: aideml), against the same latency, solution time and share of bugs."""

import json
import os
import random
import subprocess
import time

from author import write_task
from model_server import Answer, ModelServer

from benchmarks.engine import BUGGY
from benchmarks.environments import python_with

# Its declared dependencies are gigabytes of packages for solutions. Its core imports only these.
PACKAGES = """anthropic backoff black coolname dataclasses_json funcy genson humanize igraph ipython jsonschema
numpy omegaconf openai pandas rich shutup"""
PROGRAM = """
import json, sys, time, aide
experiment = aide.Experiment(sys.argv[1], "Predict y.", "RMSE")
experiment.cfg.agent.code.model = experiment.cfg.agent.feedback.model = "scripted"
experiment.run(1)
began = time.time()
experiment.run(int(sys.argv[2]))
print(json.dumps([time.time() - began, sum(node.exec_time for node in experiment.journal.nodes[1:])]))
"""


def measure(root, environment, latency, seconds, steps):
    python = python_with(environment, "--no-deps aideml==0.2.2", PACKAGES)
    generator = random.Random(0)

    def answer(system, user):
        time.sleep(latency)
        if "tools" not in server.requests[-1].body:
            end = "raise KeyError" if generator.random() < BUGGY else f"print({generator.random()})"
            return f"Try another slope.\n\n```python\nimport time\ntime.sleep({seconds})\n{end}\n```"
        review = {"is_bug": "KeyError" in system + user, "summary": "It ran.", "metric": generator.random()}
        call = {"name": "submit_review", "arguments": json.dumps(review | {"lower_is_better": True})}
        message = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": call}]}
        usage = {"prompt_tokens": 1, "completion_tokens": 1}
        return Answer(body={"choices": [{"index": 0, "message": message}], "usage": usage})

    with ModelServer(answer) as server:
        # A name that starts with gpt- would make it ignore this address.
        variables = {"PATH": os.environ["PATH"], "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}
        command = [python, "-c", PROGRAM, write_task(root / "data", rows=1000), str(steps)]
        printed = subprocess.check_output(command, cwd=root, env=variables, text=True)
    elapsed, executing = json.loads(printed.splitlines()[-1])
    return {"steady_busy": executing / elapsed, "steady_nodes_a_minute": 60 * steps / elapsed}
