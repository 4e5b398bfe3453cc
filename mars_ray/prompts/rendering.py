"""Turning a request into messages. Its template, ROLE.j2, lies beside the module that defines it."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TypeVar

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from mars_ray.llm.model import Message
from mars_ray.prompts.request import Request

T = TypeVar("T")

# A prompt that is too long for the model is truncated level by level. Code to be edited is never cut.
#   1: the data analysis goes; lists keep their 5 newest entries; logs and diffs are cut to a quarter.
#   2: lists go; logs and diffs are cut to a quarter again; the task's text and file list are cut short.
# At each level, the earlier turns of a conversation are cut as logs are.
MAX_TRUNCATION = 2


@dataclass(frozen=True)
class Rejection:
    """A reply that could not be used, and why."""

    reply: str
    reason: str


@dataclass(frozen=True)
class Turn:
    """A reply that ran commands, and what came of them."""

    reply: str
    outputs: Sequence[tuple[str, str]]  # for each command: how it ended, and what it printed
    replies_left: int
    seconds_left: float  # for commands


@dataclass(frozen=True)
class Dialogue:
    """A conversation about a request, so far. Its messages only grow at the end."""

    replies: int  # that it may take
    seconds: float  # for all its commands
    others: Sequence[tuple[str, float, str]]  # the folder, the score and the plan of each other leading node
    turns: Sequence[Turn] = ()


def render(
    request: Request,
    truncation: int = 0,
    rejection: Rejection | None = None,
    dialogue: Dialogue | None = None,
    hints: Sequence[str] = (),
) -> list[Message]:
    """Return the system message and the request, then a conversation's turns, then any rejected reply."""
    kinds = [kind for kind in type(request).__mro__ if issubclass(kind, Request)]
    templates = _templates(*dict.fromkeys(Path(inspect.getfile(kind)).parent for kind in kinds))

    def text(template: str, source: object) -> str:
        loaded = templates.get_template(f"{template}.j2")
        return loaded.render(vars(source), truncation=truncation, hints=hints).strip()

    system = text(request.system, request) + (f"\n\n{text('_hints', request)}" if hints else "")
    messages = [Message("system", system), Message("user", text(request.role, request))]
    if dialogue:
        messages[1] = Message("user", f"{messages[1].text}\n\n{text('_opening', dialogue)}")
        for turn in dialogue.turns:
            reply = clip(turn.reply, 32_000 // 4**truncation) if truncation else turn.reply
            messages += [Message("assistant", reply), Message("user", text("_turn", turn))]
        for place in range(1, len(messages), 2)[-2:]:  # one to find in the cache, and one to put there
            messages[place] = replace(messages[place], is_marked=True)
    if rejection:
        shown = "" if truncation else clip(rejection.reply.strip(), 8000)
        # Providers refuse an empty turn.
        messages += [Message("assistant", shown or "(not shown)"), Message("user", text("_retry", rejection))]
    return messages


def clip(text: str, limit: int, head_share: float = 0.6) -> str:
    """Cut a text to `limit` by leaving out its middle, between whole lines where they are short."""
    if len(text) <= limit:
        return text
    size = int(limit * head_share)
    head = re.sub(r"\n.{0,200}\Z", "", text[:size])
    tail = re.sub(r"\A.{0,200}\n", "", text[size - limit :])
    return f"{head}\n[{len(text) - len(head) - len(tail):,} characters left out]\n{tail}"


def _log(text: str, truncation: int) -> str:
    """Cut a log, keeping mostly its tail, where errors and final figures are."""
    return clip(text.strip() or "(no output)", 8000 // 4**truncation, head_share=0.25)


def gist(text: str, limit: int = 400) -> str:
    """Shorten a text to one line of whole sentences or, where too few of those fit, of whole words."""
    line = " ".join(text.split())
    if len(line) <= limit:
        return line
    sentences = line[: limit + 1].rpartition(". ")[0]
    return f"{sentences}." if len(sentences) > limit / 4 else line[:limit].rsplit(" ", 1)[0] + " ..."


def _fenced(text: str) -> str:
    """Quote a text in a code fence that is longer than any inside it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"


def _newest(items: Sequence[T], truncation: int) -> Sequence[T]:
    return (items, items[-5:], [])[truncation]


@cache
def _templates(*folders: Path) -> Environment:
    templates = Environment(
        loader=FileSystemLoader(folders),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(
        clip=clip, log=_log, gist=gist, fenced=_fenced, newest=_newest, number="{:.7g}".format
    )
    return templates
