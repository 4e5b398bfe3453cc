import itertools
import pickle
import subprocess
import sys
import textwrap
from functools import partial

import pytest
from imitation import MACHINES, on

from mars_ray.errors import InputError
from mars_ray.execution.job import Job
from mars_ray.execution.sandbox import Sandbox
from mars_ray.settings import ExecutionSettings

# A kernel honours every earlier version of Landlock, so a new one can stand in for Linux 5.19.
SANDBOXES = ["bubblewrap", "landlock", "landlock-2"]


class Box:
    """A sandbox with a hidden scratch root, as the engine sets one up."""

    def __init__(self, kind, scratch, hidden=(), **settings):
        self.kind, _, version = kind.partition("-")
        self.scratch = scratch
        self.names = itertools.count()
        self.sandbox = Sandbox(ExecutionSettings(sandbox=self.kind, **settings), [scratch, *hidden])
        if version:
            self.sandbox.landlock_version = min(int(version), self.sandbox.landlock_version)

    def execute(self, job):
        self.folder = self.scratch / "jobs" / str(next(self.names))
        return self.sandbox.execute(job, self.folder)

    def run(self, code, seconds=30, **job):
        return self.execute(Job({"main.py": textwrap.dedent(code)}, ("python", "main.py"), seconds, **job))

    def prints(self, code, **job):
        outcome = self.run(code, **job)
        assert (outcome.end, outcome.exit_code) == ("exited", 0), outcome.log
        return outcome.last_line

    def allowed(self, *statements, **job):
        """Those of the statements that raise no OSError."""
        code = f"""
            import os, socket
            worked = []
            for index, statement in enumerate({statements!r}):
                try:
                    exec(statement)
                    worked.append(index)
                except OSError:
                    pass
            print(".", *worked)
        """
        return [statements[int(index)] for index in self.prints(code, **job).split()[1:]]


ENGINE = """
import pickle, sys
from mars_ray.execution.sandbox import InputError, Sandbox
settings, hidden, job = pickle.load(sys.stdin.buffer)
try:
    sandbox = Sandbox(settings, hidden)
    answer = sandbox.execute(*job) if job else str(sandbox.containment)
except InputError as error:
    answer = error
pickle.dump(answer, sys.stdout.buffer)
"""


class ImitatedBox(Box):
    """The same on an imitated machine, where each job has an engine process of its own."""

    def __init__(self, prefix, scratch, **settings):
        self.prefix, self.scratch, self.settings = prefix, scratch, ExecutionSettings(**settings)
        self.names = itertools.count()
        self.containment = self._ask()

    def execute(self, job):
        self.folder = self.scratch / "jobs" / str(next(self.names))
        return self._ask(job, self.folder)

    def _ask(self, *job):
        request = pickle.dumps((self.settings, [self.scratch], job))
        answer = pickle.loads(
            subprocess.check_output([*self.prefix, sys.executable, "-c", ENGINE], input=request)
        )
        if isinstance(answer, Exception):
            raise answer
        return answer


@pytest.fixture(scope="session")
def working_kinds():
    kinds = {"none"}
    for kind in ("bubblewrap", "landlock"):
        try:
            kinds.add(Sandbox(ExecutionSettings(sandbox=kind)).kind)
        except InputError as error:
            if "Python does not start" in str(error):
                raise
    return kinds


@pytest.fixture(params=SANDBOXES)
def kind(request, working_kinds):
    if request.param.partition("-")[0] not in working_kinds and request.param not in MACHINES:
        pytest.skip(f"this machine lacks {request.param}")
    return request.param


@pytest.fixture
def make(kind, tmp_path):
    (tmp_path / "scratch").mkdir()
    make = partial(ImitatedBox, on(kind)) if kind in MACHINES else partial(Box, kind)
    return partial(make, tmp_path / "scratch")


@pytest.fixture
def box(make):
    return make()
