"""Describing the machines that a run would use, as their trials found them."""

from collections import Counter

from mars_ray.cluster.fleet import Fleet
from mars_ray.cluster.machines import Shape
from mars_ray.execution.machine import Machine

Finding = tuple[str, bool]  # text for a person, and whether all is well


def machines(fleet: Fleet) -> list[Finding]:
    findings = [(f"Slots: {fleet.slots}, each with {fleet.shape}", True)]
    for machine_id, machine in fleet.machines.items():
        share = fleet.shares[machine_id]
        shared = "within the slot's"
        if machine.shared_memory is not None:
            shared = f"{machine.shared_memory / 1e9:.2f} GB"
        lines = [
            f"Machine {machine.name}",
            f"  sandbox   {machine.sandbox}",
            f"  a slot    {share.threads} threads and {share.memory / 1e9:.1f} GB",
            f"  room      {(machine.scratch or 0) / 1e9:.1f} GB of scratch space; shared memory {shared}",
            f"  GPUs      {_gpus(machine, fleet.shape)}",
            f"  works     {', '.join(name for name in machine.trials if machine.works(name)) or 'none of the trials'}",
            f"  fails     {', '.join(name for name in machine.trials if machine.fails(name)) or 'nothing'}",
            f"  python    {machine.python}",
            f"  packages  {', '.join(map(' '.join, machine.packages.items())) or 'none for machine learning'}",
        ]
        is_well = not (machine.gpu_problem or machine.fails("all-reduce") or (machine.scratch or 0) <= 0)
        findings.append(("\n".join(lines), is_well))
    return findings


def _gpus(machine: Machine, shape: Shape) -> str:
    if machine.gpu_problem:
        return "none usable"
    if not shape.gpus:
        return "none asked for"
    names = ", ".join(f"{count} x {name}" for name, count in Counter(machine.gpus).items())
    return f"{names or len(machine.gpu_ids)}; a kernel ran on each, from {', '.join(machine.gpu_packages)}"
