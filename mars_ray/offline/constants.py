"""Named numbers in source and config files: finding them, and the edit that changes one."""

import contextlib
import io
import re
import tokenize
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath

from mars_ray.solution.blocks import Edit, Replace, Write
from mars_ray.solution.files import Files

# depth = 3, depth: int = 3, f(depth=3), "depth": 3 and depth: 3
NAMED = re.compile(
    r"""\b([A-Za-z_]\w*)["']? *(?:: *(?:int|float) *=|=|:) *"""
    r"(-?\d[\d_]*(?:\.\d*)?(?:[eE][-+]?\d+)?|True|False)(?![\w.:/-])"
)
SUFFIXES = (".py", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".sh")


@dataclass(frozen=True)
class Constant:
    name: str
    value: float  # an int or a bool, where it is written as one
    path: str
    line: int
    span: tuple[int, int]

    def set_to(self, value: float, files: Files) -> Edit:
        lines = _lines(files[self.path])
        old = lines[self.line]
        written = repr(value)
        if "e" in written and isinstance(value, float):
            written = f"{value:.2e}"  # YAML reads 1e-05 as text
        new = old[: self.span[0]] + written + old[self.span[1] :]
        if [line.rstrip() for line in lines].count(old.rstrip()) == 1:
            return Replace(self.path, old, new)
        return Write(self.path, "\n".join([*lines[: self.line], new, *lines[self.line + 1 :]]))


def find(files: Files, protected: Collection[str]) -> list[Constant]:
    found = []
    for path, text in sorted(files.items()):
        if not path.endswith(SUFFIXES) or any(PurePosixPath(path).is_relative_to(p) for p in protected):
            continue
        lines = _lines(text)
        code = _token_ends(lines) if path.endswith(".py") else None
        for number, line in enumerate(lines):
            for match in NAMED.finditer(line.partition("#")[0]):
                is_code = code is None or (number, match.end()) in code
                if is_code and (value := parse(match[2])) is not None:
                    found.append(Constant(match[1], value, path, number, match.span(2)))
    return found


def parse(text: str) -> float | None:
    if text in ("True", "False"):
        return text == "True"
    with contextlib.suppress(ValueError):
        return float(text) if re.search("[.eE]", text) else int(text)
    return None


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").split("\n")


def _token_ends(lines: list[str]) -> set[tuple[int, int]]:
    """Where numbers and names end, which rules out comments and strings."""
    ends = set()
    with contextlib.suppress(SyntaxError, tokenize.TokenError):
        for token in tokenize.generate_tokens(io.StringIO("\n".join(lines)).readline):
            if token.type in (tokenize.NUMBER, tokenize.NAME):
                ends.add((token.end[0] - 1, token.end[1]))
    return ends
