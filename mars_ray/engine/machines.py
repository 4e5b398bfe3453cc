"""What one execution asks of Ray, and how many fit on each machine."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import ray
from ray._private.state import state as ray_state

from mars_ray.errors import InputError
from mars_ray.execution.job import Machine
from mars_ray.settings import Settings

Resources = Mapping[str, float]

SOLUTIONS_MEMORY = 0.8  # of a machine's; the rest is for the engine and the system


@dataclass(frozen=True)
class Shape:
    cpus: int
    gpus: float

    def fit(self, machine: Resources) -> int:
        by_cpu = int(machine.get("CPU", 0) // self.cpus)
        if not self.gpus:
            return by_cpu
        gpus = machine.get("GPU", 0)
        # A fraction cannot span two GPUs.
        return min(
            by_cpu, int(gpus * math.floor(1 / self.gpus + 1e-9) if self.gpus < 1 else gpus // self.gpus)
        )

    def __str__(self) -> str:
        return f"{self.cpus} CPU and {self.gpus:g} GPU"


@dataclass(frozen=True)
class Share:
    """One slot's part of its machine."""

    threads: int
    memory: int


def live_machines() -> dict[str, Resources]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}  # type: ignore[no-untyped-call]


def launchable_machines() -> list[Resources]:
    """The kinds of machine that an autoscaler may add."""
    config = ray_state.get_cluster_config()
    return [dict(group.resources) for group in config.node_group_configs if group.max_count] if config else []


def choose_shape(
    settings: Settings, live: list[Resources], launchable: list[Resources], local: bool
) -> Shape:
    wanted, machines = settings.resources, live + launchable
    most_gpus = max(machine.get("GPU", 0) for machine in machines)
    most_cpus = max(machine.get("CPU", 0) for machine in machines)
    gpus = wanted.gpus
    if gpus is None:
        sharing = math.ceil(wanted.slots / most_gpus) if local and wanted.slots and most_gpus else 1
        gpus = math.floor(1e4 / sharing) / 1e4 if most_gpus else 0  # Ray counts in ten-thousandths
    cpus = wanted.cpus or (1 if gpus or wanted.slots else max(1, min(4, int(most_cpus // 2))))
    shape = Shape(cpus, gpus)
    # Ray would let such a request wait for ever.
    if not any(map(shape.fit, machines)):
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
    slots = min(shape.fit(resources), settings.resources.slots or math.inf)
    threads = settings.resources.cpus or max(1, int(min(machine.cpus, resources["CPU"]) // slots))
    return Share(threads, int(settings.execution.memory or machine.memory * SOLUTIONS_MEMORY / slots))
