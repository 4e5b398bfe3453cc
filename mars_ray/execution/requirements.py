"""Pinning the packages that some code needs, as an interpreter has them."""

import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import Distribution, distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mars_ray.execution.interpreter import Interpreter


def pinned(interpreter: Interpreter, modules: Iterable[str], names: Collection[str]) -> list[str]:
    """Return the lines of a requirements.txt for these modules and distributions, and all that they require."""
    sites = tuple(map(str, interpreter.sites))
    return _pinned(sites, frozenset(modules) - sys.stdlib_module_names, frozenset(names), interpreter.version)


@cache
def _pinned(sites: tuple[str, ...], modules: frozenset[str], names: frozenset[str], python: str) -> list[str]:
    pending = [*names, *(each.name for module in modules for each in _providers(sites).get(module, ()))]
    lines: dict[str, str] = {}
    while pending:
        if (name := canonicalize_name(pending.pop())) in lines:
            continue
        found = next(iter(distributions(name=name, path=list(sites))), None)
        lines[name] = f"{name}=={found.version.partition('+')[0]}" if found else name  # no index has 2.1+cpu
        for line in (found and found.requires) or ():
            with suppress(ValueError):  # old packages have lines that no longer parse
                required = Requirement(line)
                if not required.marker or required.marker.evaluate({"extra": "", "python_version": python}):
                    pending.append(required.name)
    return sorted(lines.values())


@cache
def _providers(sites: tuple[str, ...]) -> dict[str, list[Distribution]]:
    """Return the distributions that install each top-level module."""
    found = defaultdict(list)
    for each in distributions(path=list(sites)):
        listing = each.read_text("RECORD") or each.read_text("top_level.txt") or ""
        for module in set(re.findall(r"^(\w+)(?:/|\.py,|\.[\w.-]*so,|$)", listing, re.MULTILINE)):
            found[module].append(each)
    return found
