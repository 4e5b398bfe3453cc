"""The ways to contain a job, strongest first. Each keeps files, keys and the network out of its reach."""

import os
from dataclasses import dataclass
from typing import Literal

PROC_CONTROLS = ("sys", "sysrq-trigger", "irq", "bus")  # what root could change the machine through


@dataclass(frozen=True)
class Containment:
    kind: Literal["bubblewrap", "landlock", "none"]
    lacks: str = ""  # what the machine does not allow, in words
    network: Literal["bubblewrap", "supervisor", "filter"] = "bubblewrap"  # which of them closes it
    own_processes: bool = True  # a pid namespace, and so a new /proc
    gated: bool = True  # under Landlock, whether the supervisor answers some system calls: see gate.py

    def __str__(self) -> str:
        return f"{self.kind}, with no {self.lacks}" if self.lacks else self.kind

    def bubblewrap(self, network: bool) -> list[str]:
        """Return bubblewrap's arguments for all but the job's files."""
        arguments = ["--die-with-parent", "--unshare-ipc", "--cap-drop", "ALL"]
        # torchrun looks up the host's name, and waits for ever if /etc/hosts lacks it.
        arguments += ["--unshare-uts", "--hostname", "localhost"]
        if not network and self.network == "bubblewrap":
            arguments += ["--unshare-net"]
        # Root must still read an input that another user owns. Read-only mounts overrule this.
        if os.geteuid() == 0:
            arguments += ["--cap-add", "CAP_DAC_OVERRIDE"]
        # A container's root may mount only in a user namespace. From one, no other process can be read.
        if self.lacks:
            arguments += ["--unshare-user"]
        if self.own_processes:
            return [*arguments, "--unshare-pid", "--proc", "/proc"]
        arguments += ["--bind", "/proc", "/proc"]
        for name in PROC_CONTROLS:
            arguments += ["--ro-bind-try", f"/proc/{name}", f"/proc/{name}"]
        return arguments

    @property
    def wrappers(self) -> int:
        """The number of the sandbox's own processes above the job's first: bubblewrap, and its init."""
        return 1 + self.own_processes if self.kind == "bubblewrap" else 0


CONTAINMENTS = (
    Containment("bubblewrap"),
    # On gVisor a new network namespace has its loopback address already, and bubblewrap fails to add it.
    Containment("bubblewrap", network="supervisor"),
    Containment("landlock"),
    # sysbox lets no new /proc be mounted, and holds the one seccomp listener that a process can have.
    Containment("bubblewrap", "process namespace", own_processes=False),
    Containment("bubblewrap", "network namespace", network="filter"),
    Containment("landlock", "seccomp listener", gated=False),
    Containment("none"),
)
