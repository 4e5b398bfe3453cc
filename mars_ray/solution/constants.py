"""Named numbers in source and config files: finding them, and the edit that changes one."""

import contextlib
import io
import re
import tokenize
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath

from mars_ray.solution.blocks import Edit, Replace, Write
from mars_ray.solution.files import Files

NUMBER = r"-?\d[\d_]*(?:\.\d*)?(?:[eE][-+]?\d+)?"
# depth = 3, depth: int = 3, f(depth=3), "depth": 3 and depth: 3
NAMED = re.compile(
    rf"""\b([A-Za-z_]\w*)["']? *(?:: *(?:int|float) *=|=|:) *({NUMBER}|True|False)(?![\w.:/-])"""
)
NOT_TO_VARY = re.compile(
    r"seed|random|verbos|axis|jobs|workers|version|indent|port|classes|^_|(?-i:^[a-z]$)", re.IGNORECASE
)
SUFFIXES = (".py", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".sh")


@dataclass(frozen=True)
class Constant:
    name: str
    value: float  # an int or a bool, where it is written as one
    path: str
    line: int
    span: tuple[int, int]
    key: str  # the same in each solution that differs only in values

    def written(self, value: float, text: str) -> str:
        """Return its file's text with another value."""
        lines, number = text.split("\n"), repr(value)
        if "e" in number and isinstance(value, float):
            number = f"{value:.3e}"  # YAML reads 1e-05 as text
        old = lines[self.line]
        lines[self.line] = old[: self.span[0]] + number + old[self.span[1] :]
        return "\n".join(lines)

    def set_to(self, value: float, files: Files) -> Edit:
        before, after = lines_of(files[self.path]), lines_of(self.written(value, files[self.path]))
        if [line.rstrip() for line in before].count(before[self.line].rstrip()) == 1:
            return Replace(self.path, before[self.line], after[self.line])
        return Write(self.path, "\n".join(after))


def may_vary(constant: Constant) -> bool:
    """Whether a constant whose meaning is unknown looks like a setting that bears on the score."""
    return not isinstance(constant.value, bool) and not NOT_TO_VARY.search(constant.name)


def find(files: Files, protected: Collection[str]) -> list[Constant]:
    found = []
    for path, text in sorted(files.items()):
        if not path.endswith(SUFFIXES) or any(PurePosixPath(path).is_relative_to(p) for p in protected):
            continue
        lines, seen = lines_of(text), Counter[str]()
        code = _token_ends(lines) if path.endswith(".py") else None
        for number, line in enumerate(lines):
            for match in NAMED.finditer(line.partition("#")[0]):
                is_code = code is None or (number, match.end()) in code
                if is_code and (value := parse(match[2])) is not None:
                    name = match[1]
                    seen[name] += 1
                    key = f"{path}:{name}" if seen[name] == 1 else f"{path}:{name}:{seen[name]}"
                    found.append(Constant(name, value, path, number, match.span(2), key))
    return found


def parse(text: str) -> float | None:
    if text in ("True", "False"):
        return text == "True"
    with contextlib.suppress(ValueError):
        return float(text) if re.search("[.eE]", text) else int(text)
    return None


def lines_of(text: str) -> list[str]:
    return text.replace("\r\n", "\n").split("\n")


def _token_ends(lines: list[str]) -> set[tuple[int, int]]:
    """Where numbers and names end, which rules out comments and strings."""
    ends = set()
    with contextlib.suppress(SyntaxError, tokenize.TokenError):
        for token in tokenize.generate_tokens(io.StringIO("\n".join(lines)).readline):
            if token.type in (tokenize.NUMBER, tokenize.NAME):
                ends.add((token.end[0] - 1, token.end[1]))
    return ends
