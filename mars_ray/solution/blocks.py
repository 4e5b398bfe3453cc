"""The text form of edits: blocks between marker lines.

    <<<<<<< FILE path        <<<<<<< EDIT path        <<<<<<< DELETE path
    the whole file           lines to find
    >>>>>>> END              ======= REPLACE
                             lines to put there
                             >>>>>>> END

In a conversation, `<<<<<<< RUN` opens a block of shell commands. Markers, not code fences, delimit a block,
so fences around it or inside it do no harm.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

OPEN = re.compile(r"(\s*)<{5,9} ?(FILE|EDIT|DELETE):? +(\S.*)")
RUN = re.compile(r"(\s*)<{5,9} ?RUN\b:?( +(?i:gpu)\b)? *(.*)")
CLOSE = re.compile(r"\s*>{5,9}( ?(END|REPLACE|FILE|EDIT|RUN).*)?\s*")
DIVIDER = re.compile(r"\s*={5,9} ?REPLACE\s*")
BARE_DIVIDER = re.compile(r"\s*={7}\s*")
FENCE = re.compile(r"(\s*)`{3,}[\w+-]*\s*")


class EditError(ValueError):
    """A reply that cannot be applied. The message tells the model what to do differently."""


@dataclass(frozen=True)
class Write:
    path: str
    text: str


@dataclass(frozen=True)
class Replace:
    path: str
    find: str
    text: str


@dataclass(frozen=True)
class Delete:
    path: str


@dataclass(frozen=True)
class Command:
    script: str
    gpu: bool = False


Edit = Write | Replace | Delete


def render(edit: Edit | Command) -> str:
    def whole_lines(text: str) -> str:
        return text if not text or text.endswith("\n") else text + "\n"

    match edit:
        case Write(path, text):
            return f"<<<<<<< FILE {path}\n{whole_lines(text)}>>>>>>> END\n"
        case Replace(path, find, text):
            return (
                f"<<<<<<< EDIT {path}\n{whole_lines(find)}======= REPLACE\n{whole_lines(text)}>>>>>>> END\n"
            )
        case Delete(path):
            return f"<<<<<<< DELETE {path}\n"
        case Command(script, gpu):
            return f"<<<<<<< RUN{' gpu' if gpu else ''}\n{whole_lines(script)}>>>>>>> END\n"


def split_commands(reply: str) -> tuple[str, list[Command]]:
    """Split a reply into its RUN blocks and the rest."""
    rest: list[str] = []
    commands: list[Command] = []
    lines = iter(reply.replace("\r\n", "\n").split("\n"))
    for line in lines:
        if not (opened := RUN.fullmatch(line)):
            rest.append(line)
            continue
        body = [opened[1] + opened[3]] if opened[3] else []
        body += _body(lines, "A RUN block", [OPEN, RUN])
        commands.append(Command(_text("", _dedent(body, opened[1])), bool(opened[2])))
    return "\n".join(rest), commands


def parse(reply: str) -> tuple[str, list[Edit]]:
    """Split a reply into its prose and its edits."""
    prose: list[str] = []
    edits: list[Edit] = []
    lines = iter(reply.replace("\r\n", "\n").split("\n"))
    for line in lines:
        if not (opened := OPEN.fullmatch(line)):
            # A second END means that a line of the file was taken for the first, and the file cut short.
            stray_end = CLOSE.fullmatch(line) and edits and not isinstance(edits[-1], Delete)
            if stray_end or DIVIDER.fullmatch(line) or line.lstrip().startswith("<<<<<"):
                raise EditError(f"`{line.strip()[:80]}` is not part of a FILE, EDIT or DELETE block.")
            if not FENCE.fullmatch(line) and not CLOSE.fullmatch(line):
                prose.append(line)
            continue
        indent, kind, path = opened[1], opened[2], opened[3].rstrip().strip("`'\"").removeprefix("./")
        if kind == "DELETE":
            edits.append(Delete(path))
            continue
        body = _body(lines, f"The block for {path}", [OPEN])
        body = _dedent(body, indent)
        edits.append(_write(path, body) if kind == "FILE" else _replacement(path, body))
    return "\n".join(prose).strip(), edits


def _body(lines: Iterator[str], name: str, openers: Sequence[re.Pattern[str]]) -> list[str]:
    """Read a block's lines up to its END, which must come before another block opens."""
    body: list[str] = []
    for line in lines:
        if CLOSE.fullmatch(line):
            return body
        if any(opener.fullmatch(line) for opener in openers):
            break
        body.append(line)
    raise EditError(f"{name} has no `>>>>>>> END` line.")


def _write(path: str, body: list[str]) -> Write:
    if any(map(DIVIDER.fullmatch, body)):
        raise EditError(f"The FILE block for {path} has a `======= REPLACE` line. Use EDIT to replace lines.")
    return Write(path, _text(path, body))


def _replacement(path: str, body: list[str]) -> Replace:
    dividers = [i for i, line in enumerate(body) if DIVIDER.fullmatch(line)]
    dividers = dividers or [i for i, line in enumerate(body) if BARE_DIVIDER.fullmatch(line)]
    if len(dividers) != 1:
        raise EditError(f"The EDIT block for {path} needs exactly one `======= REPLACE` line.")
    return Replace(path, _text(path, body[: dividers[0]]), _text(path, body[dividers[0] + 1 :]))


def _text(path: str, lines: list[str]) -> str:
    """Join a block's lines, less any code fence around all of them."""
    filled = [i for i, line in enumerate(lines) if line.strip()]
    if len(filled) > 1 and not path.endswith(".md"):
        first, last = filled[0], filled[-1]
        fence = FENCE.fullmatch(lines[first])
        inner = [line for line in lines[first + 1 : last] if FENCE.fullmatch(line)]
        # The first fence wraps the whole file only if no later one closes it.
        is_closed_early = fence and inner and inner[0].strip() == "`" * lines[first].count("`")
        if fence and FENCE.fullmatch(lines[last]) and (path.endswith(".py") or not is_closed_early):
            lines = _dedent(lines[first + 1 : last], fence[1])
    return "".join(line + "\n" for line in lines)


def _dedent(lines: list[str], indent: str) -> list[str]:
    """Remove a marker's or a fence's indentation, if the lines share it."""
    shared = all(line.startswith(indent) for line in lines if line.strip())
    return [line.removeprefix(indent) for line in lines] if shared else lines
