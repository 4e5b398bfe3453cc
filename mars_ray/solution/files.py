"""A solution's files, as text by relative path."""

import ast
import difflib
import hashlib
from collections.abc import Mapping

Files = Mapping[str, str]


def fingerprint(files: Files) -> str:
    """Equal for solutions that would do the same: comments and layout in Python files do not count."""
    digest = hashlib.sha256()
    for path, text in sorted(files.items()):
        digest.update(repr((path, _meaning(text) if path.endswith(".py") else text)).encode())
    return digest.hexdigest()[:24]


def _meaning(source: str) -> str:
    try:
        return ast.dump(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return source


def diff(before: Files, after: Files) -> str:
    lines: list[str] = []
    for path in sorted(before.keys() | after.keys()):
        if path not in after:
            lines.append(f"--- a/{path} is removed")
            continue
        old, new = before.get(path, "").splitlines(), after.get(path, "").splitlines()
        lines += difflib.unified_diff(old, new, f"a/{path}", f"b/{path}", lineterm="")
    return "\n".join(lines)
