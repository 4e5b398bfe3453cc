"""What one execution asks of Ray, and how many fit on each machine."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil
import ray
import yaml

from mars_ray.errors import InputError
from mars_ray.execution.machine import Machine
from mars_ray.execution.worker import Share, share_of
from mars_ray.settings import Settings

Resources = Mapping[str, float]

HEAD = "node:__internal_head__"  # a resource that Ray gives to the head alone


@dataclass(frozen=True)
class Shape:
    """The resources that one execution asks of Ray."""

    cpus: int
    gpus: float

    def fit(self, machine: Resources) -> int:
        """Return how many executions of this shape a machine can run at once."""
        by_cpu = int(machine.get("CPU", 0) // self.cpus)
        if not self.gpus:
            return by_cpu
        gpus = machine.get("GPU", 0)
        if self.gpus >= 1:
            return min(by_cpu, int(gpus // self.gpus))
        return min(by_cpu, int(gpus * self.per_gpu))

    @property
    def per_gpu(self) -> int:
        """How many executions share one GPU, where each asks for a fraction. A fraction cannot span two."""
        return math.floor(1 / self.gpus + 1e-9)

    def __str__(self) -> str:
        return f"{self.cpus} CPU and {self.gpus:g} GPU"


def live_machines() -> dict[str, Resources]:
    return {each["NodeID"]: each["Resources"] for each in ray.nodes() if each["Alive"]}  # type: ignore[no-untyped-call]


def launchable_machines() -> list[Resources] | None:
    """Return the kinds of machine that the autoscaler may add, or None where this machine cannot tell.

    Neither of Ray's autoscalers publishes them, so they are read from the file that it was started with.
    """
    cluster = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    for process in psutil.process_iter(["cmdline", "cwd"]):
        # Another user's process hides its folder, and has another ~.
        words = (process.info["cwd"] and process.info["cmdline"]) or []
        is_autoscaler = any("/autoscaler/" in word and word.endswith("/monitor.py") for word in words)
        if is_autoscaler and cluster in words:
            file = dict(word.partition("=")[::2] for word in words).get("--autoscaling-config")
            return _worker_kinds(process.info["cwd"] / Path(file).expanduser()) if file else []
    return None  # it runs as another user or elsewhere, as under KubeRay


def _worker_kinds(file: Path) -> list[Resources] | None:
    kinds = yaml.safe_load(file.read_text()).get("available_node_types", {}).values()
    resources = [kind.get("resources") for kind in kinds if kind.get("max_workers") != 0]
    return resources if kinds and all(resources) else None  # a list of on-premises hosts names no resources


def choose_shape(
    settings: Settings, live: list[Resources], launchable: list[Resources] | None, local: bool
) -> Shape:
    wanted, machines = settings.resources, live + (launchable or [])
    most_gpus = max(machine.get("GPU", 0) for machine in machines)
    most_cpus = max(machine.get("CPU", 0) for machine in machines)
    gpus = wanted.gpus
    if gpus is None and local and settings.is_rule_written:
        gpus = 0
    elif gpus is None:
        sharing = math.ceil(wanted.slots / most_gpus) if local and wanted.slots and most_gpus else 1
        gpus = math.floor(1e4 / sharing) / 1e4 if most_gpus else 0  # Ray counts in ten-thousandths
    cpus = wanted.cpus or (1 if gpus or wanted.slots else max(1, min(4, int(most_cpus // 2))))
    shape = Shape(cpus, gpus)
    # Ray would let such a request wait for ever.
    if launchable is not None and not any(map(shape.fit, machines)):
        raise InputError(
            f"Each execution asks for {shape}, and no machine has that: the most are {most_cpus:g} CPU and "
            f"{most_gpus:g} GPU. Choose other resources, such as resources=auto."
        )
    if local and wanted.slots and shape.fit(live[0]) < wanted.slots:
        raise InputError(
            f"resources.slots={wanted.slots} with {shape} each, but there are {most_gpus:g} GPU."
        )
    return shape


def slot_share(settings: Settings, machine: Machine, resources: Resources, shape: Shape) -> Share:
    slots = slots_on(settings, resources, shape)
    return share_of(settings, min(machine.cpus, resources["CPU"]), machine.memory, slots)


def slots_on(settings: Settings, resources: Resources, shape: Shape) -> int:
    return min(shape.fit(resources), settings.resources.slots or shape.fit(resources))


def probe_shapes(shape: Shape, slots: int) -> list[Shape]:
    """Return what a machine's probes ask for, so that together they hold every GPU that its slots will use."""
    if not shape.gpus or slots * shape.gpus <= 1:
        return [shape]
    if shape.gpus >= 1:
        return [shape] * slots
    return [Shape(shape.cpus, 1)] * math.ceil(slots / shape.per_gpu)


def judge(settings: Settings, machine: Machine, shape: Shape, local: bool) -> list[str]:
    """Return warnings about a machine's GPUs. Raises InputError where real ones would be held for nothing."""
    is_chosen = settings.resources.gpus is not None
    if not shape.gpus:
        is_meant = is_chosen or settings.is_rule_written or "CUDA_VISIBLE_DEVICES" in os.environ
        unseen = "Ray cannot see this machine's GPU. Install NVIDIA's driver, or give the container the GPU."
        return [unseen] if machine.has_gpus and local and not is_meant else []
    if machine.gpu_packages:
        return []
    problem = f"Solutions cannot use the GPUs of {machine.name}. {machine.gpu_problem or 'No package works on all.'}"
    may_have_own_way = bool(settings.task.brings_code and machine.gpus)  # such as CUDA C++
    if not machine.has_gpus or (may_have_own_way and is_chosen):
        return [problem]
    if may_have_own_way:
        problem += " If your code reaches a GPU another way, set resources.gpus=1."
    raise InputError(problem)
