"""Each node's diff against its parent, from one git process: one for each node would take too long."""

import ast
import re
import subprocess
import tempfile
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import TypedDict

from mars_ray.store.events import Node

LARGEST = 4_000_000  # bytes in one node's diff
# Plumbing, so that the user's diff settings cannot alter it.
DIFF = ["diff-tree", "--stdin", "--always", "--root", "--patch", "--text", "--no-renames"]


class FileDiff(TypedDict):
    path: str
    change: str  # added, deleted or changed
    hunks: str


def diffs(
    repository: Path, nodes: Mapping[int, Node], order: Sequence[int]
) -> Generator[list[FileDiff] | None]:
    """Yield the diff of each node in `order`, or None where it is too large or git cannot give it."""
    with tempfile.TemporaryFile() as commits:
        for node in (nodes[number] for number in order):
            parent = f" {nodes[node.parent].commit}" if node.parent else ""
            commits.write(f"{node.commit}{parent}\n".encode())
        commits.seek(0)
        settings = ["-c", "core.quotePath=true", "-c", "diff.suppressBlankEmpty=false"]
        command = ["git", "--git-dir", str(repository), *settings, *DIFF]
        with subprocess.Popen(
            command, stdin=commits, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as git:
            assert git.stdout is not None
            # Git prints each commit's id before its diff. No line of a diff can look like that.
            headers = [f"{nodes[number].commit}\n".encode() for number in order]
            known, line = set(headers), git.stdout.readline()
            for header in headers:
                if line != header:
                    yield None
                    continue
                patch = bytearray()
                while (line := git.stdout.readline()) and line not in known:
                    patch += line if len(patch) <= LARGEST else b""
                whole = len(patch) <= LARGEST and (line or git.wait() == 0)
                yield _by_file(patch.decode(errors="replace")) if whole else None


def _by_file(patch: str) -> list[FileDiff]:
    files = []
    for part in re.split(r"^diff --git ", patch, flags=re.MULTILINE)[1:]:
        head, mark, hunks = part.partition("\n@@")
        names, _, modes = head.partition("\n")
        name = names[: len(names) // 2]  # "a/PATH b/PATH", each in C quotes if need be
        path = ast.literal_eval(f"b{name}").decode(errors="replace") if name.startswith('"') else name
        change = {"new": "added", "deleted": "deleted"}.get(modes.split()[0], "changed")
        files.append(FileDiff(path=path[2:], change=change, hunks=mark[1:] + hunks))
    return files
