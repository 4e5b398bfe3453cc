"""Run folders written with the store's own parts, from a script and not from a search."""

import time

from mars_ray.execution.machine import Machine
from mars_ray.problem.facts import TaskFacts
from mars_ray.settings import Settings
from mars_ray.store import events as e
from mars_ray.store.folder import RunFolder
from mars_ray.store.journal import Writer
from mars_ray.store.solutions import Solutions

MACHINE = Machine(name="box", sandbox="bubblewrap", python="3.11.7", packages={}, cpus=4, memory=2**33)
FACTS = {
    "goal": "Predict the label.",
    "metric": "accuracy",
    "higher_is_better": True,
    "measured": "On 200 withheld rows.",
    "baseline": 0.5,
}


class ScriptedRun:
    def __init__(self, path, ago=0, **settings):
        path.mkdir(parents=True)
        self.folder, self.now = RunFolder(path), time.time() - ago
        self.began = self.now
        self.nodes, self.expansions = {}, 0
        Solutions.create(self.folder.solutions)
        defaults = {"task": {"data": "/data/task"}, "llm": {"model": "scripted"}, "run_dir": path}
        self.add(e.Started, settings=Settings(**defaults | settings).model_dump(mode="json"))

    def add(self, kind, **fields):
        event = kind(time=self.now, elapsed=self.now - self.began, **fields)
        writer = Writer(self.folder.journal)
        writer.append(event)
        writer.close()
        return event

    def prepare(self, slots=2, **facts):
        self.add(e.Prepared, task=TaskFacts(**FACTS | facts), machine=MACHINE)
        self.add(e.SlotsChanged, slots=slots)
        return self

    def expand(self, parent=None, action=None, theme=None):
        self.expansions += 1
        action = action or ("improve" if parent else "draft")
        above = [self.nodes[parent].expansion] if parent else []
        self.add(e.ExpansionStarted, expansion=self.expansions, operator=action, parents=above)
        self.add(e.Planned, expansion=self.expansions, theme=theme)
        return self.expansions

    def node(self, score, parent=None, *, files=None, log="", seconds=2, slot=0, action=None, **fields):
        """A draft, an improvement of a valid parent, or the repair of a buggy one."""
        number, repair = len(self.nodes) + 1, parent and self.nodes[parent].score is None
        expansion = self.nodes[parent].expansion if repair else self.expand(parent, action)
        start = self.add(e.ExecutionStarted, purpose="solution", expansion=expansion, slot=slot)
        self.now += seconds
        self.add(e.ExecutionEnded, execution=start.key, start=start.time, end=self.now)
        node = e.Node(
            id=number,
            expansion=expansion,
            parents=[parent] if parent else [],
            action=action or ("debug" if repair else "improve" if parent else "draft"),
            fingerprint=str(number),
            score=score,
            seconds=seconds,
            exec_start=start.time,
            exec_end=self.now,
            **{"plan": f"Plan {number}.", "problem": "KeyError: 'age'" if score is None else None} | fields,
        )
        solutions = Solutions(self.folder.solutions)
        above = [self.nodes[parent].commit] if parent else []
        commit = solutions.commit(node, files or {"main.py": f"version = {number}\n"}, above)
        solutions.close()
        self.folder.log(number).parent.mkdir(parents=True)
        self.folder.log(number).write_bytes(log.encode())
        self.nodes[number] = node.model_copy(update={"commit": commit})
        self.add(e.NodeAdded, node=self.nodes[number])
        return number

    def reflect(self, node, lesson=None, pool="solution", **fields):
        candidates = [e.Candidate(pool=pool, text=lesson)] if lesson else []
        expansion = self.nodes[node].expansion
        event = self.add(e.Reflected, expansion=expansion, node=node, candidates=candidates, **fields)
        if lesson:
            self.add(e.Reviewed, pool=pool, kept=[event.key], dropped=[])

    def call(self, role, usd, tokens=1000):
        sizes = {"stable_characters": 0, "characters": 4 * tokens, "tokens": tokens}
        start = self.add(e.CallStarted, role=role, model="scripted", usd=0, **sizes)
        cost = {"tokens": tokens} if usd is None else {"usd": usd}
        self.add(e.CallEnded, call=start.key, outcome="accepted", input_tokens=tokens, **cost)

    def stop(self, reason="nodes", detail=""):
        self.add(e.Stopped, reason=reason, detail=detail)
        return self.folder
