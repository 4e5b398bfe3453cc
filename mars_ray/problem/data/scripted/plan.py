"""What a layout script has decided: its constants, and its docstring."""

import fnmatch
import re
from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveInt


class Plan(BaseModel):
    """Paths start at the user's data. Each is a file, a folder or a pattern with `*`."""

    model_config = ConfigDict(frozen=True)

    notes: str
    metric: str
    higher_is_better: bool
    keys: list[str]  # the sample submission's columns that are given, and not predicted
    prediction: Literal["number", "probability", "probabilities", "text"]
    test: list[str]  # the user's test input, and so what new data must have
    sample: str | None  # the user's sample submission
    shared: list[str] = []  # what every view gets whole
    unlinked: dict[str, str] = {}  # what no view has under its own name, with the reason
    horizon: PositiveInt | None = None  # how many of the units' times the test data spans


def matching(names: Iterable[str], paths: Iterable[str]) -> list[str]:
    """Return the files that these paths cover."""
    forms = [form for path in paths for form in (path.rstrip("/"), path.rstrip("/") + "/*")]
    pattern = "|".join(fnmatch.translate(re.sub(r"([\[?])", r"[\1]", form)) for form in forms)
    return list(filter(re.compile(pattern).match, names)) if forms else []
