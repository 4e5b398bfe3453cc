"""What a solution would find on this machine."""

import json
import math
import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from mars_ray.execution import gpus
from mars_ray.execution.job import Job, Machine, Outcome, SandboxError
from mars_ray.execution.outputs import remove
from mars_ray.execution.sandbox import Sandbox

SECONDS = 120  # a first import of tensorflow from a network disk is that slow


def probe(sandbox: Sandbox, scratch: Path, gpu_ids: tuple[str, ...]) -> Machine:
    def run(code: str) -> Outcome:
        folder = scratch / f"probe-{uuid.uuid4().hex[:8]}"
        try:
            return sandbox.execute(
                Job({"probe.py": code}, ("python", "probe.py"), SECONDS, gpu_ids=gpu_ids), folder
            )
        finally:
            remove(folder)

    inventory = run(Path(__file__).with_name("inventory.py").read_text())
    if inventory.exit_code:
        raise SandboxError(f"could not list the solutions' packages: {_cause(inventory)}")
    found = json.loads(inventory.last_line)
    trials = {name: run(code) for name, code in found["trials"].items()} if gpu_ids else {}
    working = [name for name, outcome in trials.items() if not outcome.exit_code]
    cpus, memory = capacity()
    return Machine(
        name=socket.gethostname(),
        sandbox=sandbox.kind,
        python=found["python"],
        packages=found["packages"],
        cpus=cpus,
        memory=memory,
        gpus=[gpu.name for gpu in gpus.named(gpu_ids, gpus.installed())] if gpu_ids else [],
        gpu_packages=working,
        gpu_problem=_gpu_problem(sandbox, trials) if gpu_ids and not working else None,
    )


def capacity(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> tuple[int, int]:
    """The cores and bytes that this process may use: a container or a batch job has less than its machine."""
    cpus, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total
    for group in _groups(cgroups, membership):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                memory = min(memory, int((group / name).read_text()))
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
                cpus = min(cpus, math.ceil(quota / period)) if quota > 0 else cpus
    return cpus, memory


def _groups(cgroups: Path, membership: Path) -> Iterator[Path]:
    """This process's control groups and those above them, in versions 1 and 2."""
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controller, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            yield from (cgroups / controller / each for each in (group, *group.parents))


def _gpu_problem(sandbox: Sandbox, trials: dict[str, Outcome]) -> str:
    causes = "; ".join(f"{name}: {_cause(outcome)}" for name, outcome in trials.items())
    return (
        f"No package of {sandbox.interpreter.executable} could use a GPU ({causes or 'none is installed'}). "
        "Install a CUDA build of torch there, set execution.python to an environment that has one, "
        "or set resources=cpu."
    )


def _cause(outcome: Outcome) -> str:
    if outcome.end != "exited":
        return f"past the {outcome.end} limit"
    return outcome.log.strip().rpartition("\n")[2][:300] or f"exit status {outcome.exit_code}"
