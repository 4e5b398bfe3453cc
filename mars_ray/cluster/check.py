"""Describing the machines that a run would use, as their trials found them."""

from collections import Counter

from mars_ray.cluster.fleet import Fleet

Finding = tuple[str, bool]  # text for a person, and whether all is well


def machines(fleet: Fleet) -> list[Finding]:
    findings = [(f"Slots: {fleet.slots}, each with {fleet.shape}", True)]
    for machine_id, machine in fleet.machines.items():
        share = fleet.shares[machine_id]
        names = ", ".join(f"{count} x {name}" for name, count in Counter(machine.gpus).items())
        gpus = (
            f"{names or len(machine.gpu_ids)}; a kernel ran on each, from {', '.join(machine.gpu_packages)}"
        )
        shared = (
            "within the slot's" if machine.shared_memory is None else f"{machine.shared_memory / 1e9:.2f} GB"
        )
        lines = [
            f"Machine {machine.name}",
            f"  sandbox   {machine.sandbox}",
            f"  a slot    {share.threads} threads and {share.memory / 1e9:.1f} GB",
            f"  room      {(machine.scratch or 0) / 1e9:.1f} GB of scratch space; shared memory {shared}",
            f"  GPUs      {'none usable' if machine.gpu_problem else gpus if fleet.shape.gpus else 'none asked for'}",
            f"  works     {', '.join(name for name in machine.trials if machine.works(name)) or 'none of the trials'}",
            f"  fails     {', '.join(name for name in machine.trials if machine.fails(name)) or 'nothing'}",
            f"  python    {machine.python}",
            f"  packages  {', '.join(map(' '.join, machine.packages.items())) or 'none for machine learning'}",
        ]
        is_well = not (machine.gpu_problem or machine.fails("all-reduce") or (machine.scratch or 0) <= 0)
        findings.append(("\n".join(lines), is_well))
    return findings
