"""What a node shows when it is opened. It is packed node by node, and the browser unpacks it on demand.

Files are not stored: the browser rebuilds them from the diffs along the node's line.
"""

import os
from contextlib import closing
from pathlib import Path

from mars_ray.report import text
from mars_ray.report.diffs import diffs
from mars_ray.report.html import pack
from mars_ray.report.story import ancestry
from mars_ray.store.folder import RunFolder
from mars_ray.store.state import State

ROOM = 12_000_000  # packed bytes; the charting library adds 5 MB, and the index grows with the run
CODE_SHARE = 0.8  # of the room, at most
SHORTEST_LOG, LONGEST_LOG = 1_000, 60_000  # bytes shown of one log
LOG_PACKING = 2  # about how many times smaller a log becomes


def details(folder: RunFolder, state: State, room: int = ROOM) -> dict[str, dict[int, str]]:
    """Pack each node's code, log and commands into `room` bytes: the winner's line first, then the oldest."""
    line = ancestry(state, state.best) if state.best else []
    order = list(dict.fromkeys([*line, *state.nodes]))
    code = _code(folder, state, order, int(room * CODE_SHARE))
    room -= sum(map(len, code.values()))
    commands = _texts({node: folder.commands(node) for node in order}, room // 2)
    logs = _texts({node: folder.log(node) for node in order}, room - sum(map(len, commands.values())))
    return {"code": code, "logs": logs, "commands": commands}


def _code(folder: RunFolder, state: State, order: list[int], room: int) -> dict[int, str]:
    packed = {}
    with closing(diffs(folder.solutions, state.nodes, order)) as changes:
        for number, diff in zip(order, changes, strict=True):
            node, reflection = state.nodes[number], state.reflections.get(number)
            findings = reflection.findings if reflection else ""
            words = {"plan": node.plan, "problem": node.problem or "", "findings": findings}
            item = pack({name: text.inert(value) for name, value in words.items()} | {"diff": diff})
            if (room := room - len(item)) < 0:
                break
            packed[number] = item
    return packed


def _texts(paths: dict[int, Path], room: int) -> dict[int, str]:
    packed = {}
    for done, (number, path) in enumerate(paths.items()):
        share = LOG_PACKING * room // (len(paths) - done)
        try:
            item = pack(_excerpt(path, min(max(share, SHORTEST_LOG), LONGEST_LOG)))
        except FileNotFoundError:
            continue
        if (room := room - len(item)) < 0:
            break
        packed[number] = item
    return packed


def _excerpt(log: Path, size: int) -> str:
    """Read `size` bytes of a log: its start, and more of its end, where errors and results are."""
    with log.open("rb") as file:
        cut = os.fstat(file.fileno()).st_size - size
        content = file.read(size if cut <= 0 else size // 4)
        if cut > 0:
            file.seek(cut, os.SEEK_CUR)
            content += f"\n[... {cut:,} bytes left out ...]\n".encode() + file.read()
    # A progress bar redraws its line with a bare carriage return.
    return text.inert(content.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n"))
