"""The limits that task.at_most and task.at_least put on a solution's other numbers, such as its size."""

from collections.abc import Mapping

from mars_ray.problem.protocol import OverLimit
from mars_ray.settings import TaskSettings


def limits(settings: TaskSettings) -> list[tuple[str, str, float]]:
    """Return each limit, such as ("model_mb", "at most", 50)."""
    kinds = {"at most": settings.at_most, "at least": settings.at_least}
    return [(name, kind, bound) for kind, own in kinds.items() for name, bound in (own or {}).items()]


def limits_rule(settings: TaskSettings) -> str:
    """Return the sentence that tells authors of the limits, or nothing."""
    stated = ", ".join(f"`{name}` {kind} {bound:g}" for name, kind, bound in limits(settings))
    return stated and f" A solution counts only with {stated}."


def check_limits(settings: TaskSettings, numbers: Mapping[str, float]) -> None:
    """Raise OverLimit unless these numbers keep every limit."""
    for name, kind, bound in limits(settings):
        if not (numbers[name] <= bound if kind == "at most" else numbers[name] >= bound):
            raise OverLimit(f"Its {name} is {numbers[name]:.4g}, and must be {kind} {bound:g}.", numbers)
