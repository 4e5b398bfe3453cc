"""Reading replies. A reader raises ValueError with the reason that is sent back to the model."""

import ast
import json
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from mars_ray.execution.hub import named_models
from mars_ray.execution.job import Machine
from mars_ray.execution.outputs import PRIVATE
from mars_ray.llm.requests import Context
from mars_ray.search.lessons import Lesson, citations
from mars_ray.solution import blocks
from mars_ray.solution.edits import apply
from mars_ray.solution.files import Files
from mars_ray.store.best import RESERVED

Schema = TypeVar("Schema", bound=BaseModel)
T = TypeVar("T")
Reader = Callable[[str], T]

CITATION_LINE = re.compile(r"[*_`]*\blessons[*_]*:[*_ ]*(none|\[?[SD]\d+).*$", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Change:
    """A reply's prose, the lessons that it cites, and the solution as it leaves it."""

    plan: str
    cited: list[str]
    files: Files


def record(schema: type[Schema]) -> Reader[Schema]:
    """The reply's JSON object, whatever prose or fence is around it."""

    def read(reply: str) -> Schema:
        reason = "The reply holds no complete JSON object."
        for brace in list(re.finditer(r'\{\s*"', reply))[:20][::-1]:
            try:
                return schema.model_validate(
                    json.JSONDecoder(strict=False).raw_decode(reply, brace.start())[0]
                )
            except ValidationError as error:
                reason = "; ".join(f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in error.errors())
            except (ValueError, RecursionError) as error:
                reason = f"The JSON is malformed: {error}"
        raise ValueError(reason)

    return read


def idea(lessons: Sequence[Lesson]) -> Reader[Change]:
    def read(reply: str) -> Change:
        if not (change := _change(reply, lessons, {})).plan:
            raise ValueError("The reply holds no idea.")
        return change

    return read


def script(path: str, machine: Machine) -> Reader[str]:
    """One file that stands alone."""

    def read(reply: str) -> str:
        files = apply({}, _blocks(reply, path)[1])
        _check_files({}, files, path, machine)
        return files[path]

    return read


def edits(context: Context, files: Files, lessons: Sequence[Lesson], needs: str | None) -> Reader[Change]:
    """Blocks that change `files`, and leave the file `needs` among them."""

    def read(reply: str) -> Change:
        prose, found = _blocks(reply, None if needs in files else needs)
        edited = apply(
            files, found, [PRIVATE, *context.task.protected, *(() if context.task.command else RESERVED)]
        )
        _check_files(files, edited, needs, context.machine)
        if context.hub:
            named_models(edited)
        return _change(prose, lessons, edited)

    return read


def _blocks(reply: str, new_file: str | None) -> tuple[str, list[blocks.Edit]]:
    """Where one new file was asked for, a single code fence can only be that file."""
    prose, found = blocks.parse(reply)
    if not found and new_file:
        fences = re.findall(r"^```(?:python|py)?\n(.*?)^```\s*$", reply, re.DOTALL | re.MULTILINE)
        if len(fences) == 1:
            return reply.replace(fences[0], ""), [blocks.Write(new_file, fences[0])]
    return prose, found


def _change(prose: str, lessons: Sequence[Lesson], files: Files) -> Change:
    return Change(CITATION_LINE.sub("", prose).strip()[:4000], citations(prose, lessons), files)


def _check_files(before: Files, after: Files, needs: str | None, machine: Machine) -> None:
    if needs and needs not in after:
        raise ValueError(f"There must be a file {needs}.")
    # This Python cannot judge the syntax of a newer one.
    if tuple(map(int, machine.python.split(".")[:2])) > sys.version_info[:2]:
        return
    for path, text in after.items():
        if path.endswith(".py") and text != before.get(path):
            try:
                with warnings.catch_warnings(action="ignore"):
                    ast.parse(text.removeprefix("\ufeff"))
            except (SyntaxError, RecursionError, MemoryError) as error:
                raise ValueError(f"{path} would not be valid Python: {error}") from None
