"""What the probe found on a machine, and what of that its user should hear."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict

Trial = Literal["processes", "loopback", "index", "Triton", "all-reduce"]
CONSEQUENCES: dict[Trial, str] = {
    "processes": "A solution's processes cannot share memory or connect to each other ({}), so data loader workers "
    "fail, and authors are told to use threads. They can with execution.network=true.",
    "index": "The package index does not answer ({}), so authors are told that nothing can be installed. Set "
    "UV_DEFAULT_INDEX to one that does.",
    "Triton": "Triton does not work ({}), so solutions do without torch.compile. It needs gcc and Python's headers.",
    "all-reduce": "The GPUs cannot train one model together: an all-reduce failed ({}). Set resources.gpus=1.",
}
LITTLE = 10**9  # bytes, of shared memory or of a slot's scratch space


class Machine(BaseModel):
    """What a solution finds on one machine, measured from inside the sandbox."""

    model_config = ConfigDict(frozen=True)

    name: str
    sandbox: str
    python: str  # the version
    executable: str = ""
    packages: dict[str, str]  # distribution -> version, for the packages that matter to ML work
    cpus: int
    memory: int
    shared_memory: int | None = None  # bytes, where more than the memory limit bounds it
    scratch: int | None = None  # bytes that are free, once the data is there
    uncompiled: str | None = None  # a folder of packages that has no bytecode
    trials: dict[Trial, str] = {}  # what was tried -> why it failed, or nothing
    has_gpus: bool = False  # as hardware, usable or not. Ray's GPUs may be mere numbers.
    gpu_ids: list[str] = []  # those that were tried
    gpus: list[str] = []  # their names
    gpu_packages: list[str] = []  # the packages that ran a kernel on each
    gpu_problem: str | None = None  # why none could, and how to fix that

    def works(self, trial: Trial) -> bool:
        return self.trials.get(trial) == ""

    def fails(self, trial: Trial) -> bool:
        return bool(self.trials.get(trial))

    @property
    def has_little_shared_memory(self) -> bool:
        return self.shared_memory is not None and self.shared_memory < LITTLE

    def warnings(self, slots: int) -> list[str]:
        """Say what will hold solutions back here, and how to mend it."""
        found = [text.format(self.trials[name]) for name, text in CONSEQUENCES.items() if self.fails(name)]
        if self.has_little_shared_memory:
            size = (self.shared_memory or 0) / 2**20
            found.append(
                f"/dev/shm has {size:.0f} MB, too little for data loader workers. Raise Docker's --shm-size."
            )
        if self.scratch is not None and self.scratch < slots * LITTLE:
            room = (
                f"has {self.scratch / 1e9:.1f} GB free for solutions"
                if self.scratch > 0
                else "cannot hold the data"
            )
            found.append(
                f"The scratch space {room}. Set execution.scratch to a larger disk, best the data's own."
            )
        if self.uncompiled:
            found.append(
                "Every job compiles its imports again. Run the solutions' Python once with "
                f"`-m compileall -q -j 0 {self.uncompiled}`."
            )
        return found


def in_common(machines: Sequence[Machine]) -> Machine:
    """Return the first machine, less all that does not work on one of the others."""
    tried = {id: name for each in machines for id, name in zip(each.gpu_ids, each.gpus, strict=False)}
    trials = [item for each in machines for item in each.trials.items()]
    packages = [
        name for name in machines[0].gpu_packages if all(name in each.gpu_packages for each in machines)
    ]
    smallest = {}
    for name in ("shared_memory", "scratch"):
        sizes = [getattr(each, name) for each in machines]
        smallest[name] = min((size for size in sizes if size is not None), default=None)
    common = {
        "trials": dict(trials) | {name: fault for name, fault in trials if fault},
        "gpu_ids": sorted({id for each in machines for id in each.gpu_ids}),
        "gpus": list(tried.values()),
        "gpu_packages": packages,
        "gpu_problem": next(filter(None, (each.gpu_problem for each in machines)), None),
    }
    return machines[0].model_copy(update=smallest | common)
