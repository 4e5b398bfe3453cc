"""Telling the user, again and again, that a run has no machine, and the likely cause."""

import time
from collections.abc import Callable

from mars_ray.cluster.machines import Resources, Shape

FIRST, LONGEST = 30, 600  # seconds between reminders; the gap doubles


class Reminders:
    def __init__(self, notice: Callable[[str], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._notice, self._clock = notice, clock
        self.reset()

    def reset(self) -> None:
        self._began: float | None = None
        self._due = 0.0

    def no_machine(self, shape: Shape, launchable: list[Resources] | None) -> None:
        """Note that no live machine fits. `launchable` is what the autoscaler may add, if that is known."""
        if (waited := self._waited()) == "":
            adder = "you" if launchable == [] else "the autoscaler"
            self._notice(f"Waiting for {adder} to add a machine with {shape}.")
        elif waited:
            self._notice(f"No machine with {shape} after {waited}. {likely_cause(shape, launchable)}")

    def untried(self, shape: Shape) -> None:
        """Note that machines fit, and none has passed its probe yet."""
        if waited := self._waited():
            installing = ", or torch is being installed to try its GPUs" if shape.gpus else ""
            self._notice(
                f"No machine has passed its trials after {waited}. "
                f"Other work may hold it, as `ray status` shows{installing}."
            )

    def _waited(self) -> str | None:
        """Return the wait so far in words if a reminder is due, "" if the wait starts now, and otherwise None."""
        if self._began is None:
            self._began, self._due = self._clock(), FIRST
            return ""
        if (seconds := self._clock() - self._began) < self._due:
            return None
        self._due += min(self._due, LONGEST)
        return f"{seconds / 60:.0f} minutes" if seconds >= 120 else f"{seconds:.0f} seconds"


def likely_cause(shape: Shape, launchable: list[Resources] | None) -> str:
    if launchable is None:
        return (
            "This cluster's kinds of machine cannot be read from here, and none of them may be that large. "
            "If one is, it may lack quota or capacity: see `ray status`, and under KubeRay `kubectl describe pods`."
        )
    if not any(map(shape.fit, launchable)):
        return "No autoscaler can add one: start it with `ray start --address`."
    return (
        "One that `ray status` lists as pending is still being set up. Otherwise the likely cause is no "
        f"{'GPU' if shape.gpus else 'CPU'} quota, no capacity in the zone, or a setup command that fails: "
        "`ray monitor` shows the provider's error."
    )
