"""Turning a request into a prompt. Each role's template is prompts/ROLE.j2."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined

from mars_ray.llm.model import Prompt
from mars_ray.llm.requests import Request

T = TypeVar("T")

# A prompt that is too long for the model is shrunk in this order. Code to be edited is never cut.
#   1: the data analysis goes; lists keep their 5 newest entries; logs and diffs are cut to a quarter.
#   2: lists go; logs and diffs are cut to a quarter again; the task's text and file list are cut short.
MAX_BREVITY = 2


@dataclass(frozen=True)
class Rejection:
    reply: str
    reason: str


def render(request: Request, brevity: int = 0, rejection: Rejection | None = None) -> Prompt:
    values = vars(request) | {"brevity": brevity}
    stable = "_context" if "context" in values else "_preparer" if "preview" in values else "_observer"
    text = _TEMPLATES.get_template(f"{request.role}.j2").render(values).strip()
    if rejection:
        text += "\n" + _TEMPLATES.get_template("_retry.j2").render(vars(rejection), brevity=brevity)
    return Prompt(_TEMPLATES.get_template(f"{stable}.j2").render(values).strip(), text)


def clip(text: str, limit: int, head_share: float = 0.6) -> str:
    """Leave out the middle, between whole lines where they are short."""
    if len(text) <= limit:
        return text
    size = int(limit * head_share)
    head = re.sub(r"\n.{0,200}\Z", "", text[:size])
    tail = re.sub(r"\A.{0,200}\n", "", text[size - limit :])
    return f"{head}\n[{len(text) - len(head) - len(tail):,} characters left out]\n{tail}"


def _log(text: str, brevity: int) -> str:
    """Mostly the tail, where errors and final figures are."""
    return clip(text.strip() or "(no output)", 8000 // 4**brevity, head_share=0.25)


def gist(text: str, limit: int = 400) -> str:
    """On one line: the whole sentences that fit or, where those are too little, the words."""
    line = " ".join(text.split())
    if len(line) <= limit:
        return line
    sentences = line[: limit + 1].rpartition(". ")[0]
    return f"{sentences}." if len(sentences) > limit / 4 else line[:limit].rsplit(" ", 1)[0] + " ..."


def _fenced(text: str) -> str:
    """In a fence longer than any inside it, so that it stays quoted."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"


def _newest(items: Sequence[T], brevity: int) -> Sequence[T]:
    return (items, items[-5:], [])[brevity]


_TEMPLATES = Environment(
    loader=PackageLoader("mars_ray.agents", "prompts"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(
    clip=clip, log=_log, gist=gist, fenced=_fenced, newest=_newest, number="{:.5g}".format
)
