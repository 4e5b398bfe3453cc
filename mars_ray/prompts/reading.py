"""Reading replies. A reader raises ValueError with the reason that is sent back to the model."""

import json
import re
import sys
from typing import Annotated, TypeVar

from pydantic import BaseModel, StringConstraints, ValidationError

from mars_ray.execution.machine import Machine
from mars_ray.prompts.request import Reader
from mars_ray.solution import blocks
from mars_ray.solution.edits import apply
from mars_ray.solution.files import Files, parse

Schema = TypeVar("Schema", bound=BaseModel)
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def record(schema: type[Schema]) -> Reader[Schema]:
    """Read the reply's JSON object, whatever prose or fence is around it."""

    def read(reply: str) -> Schema:
        reason = "The reply holds no complete JSON object."
        for brace in list(re.finditer(r'\{\s*"', reply))[:20][::-1]:
            try:
                found, _ = json.JSONDecoder(strict=False).raw_decode(reply, brace.start())
                return schema.model_validate(found)
            except ValidationError as error:
                reason = "; ".join(f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in error.errors())
            except (ValueError, RecursionError) as error:
                reason = f"The JSON is malformed: {error}"
        raise ValueError(reason)

    return read


def script(path: str, machine: Machine) -> Reader[str]:
    """Read one file that stands alone."""

    def read(reply: str) -> str:
        files = apply({}, find_blocks(reply, path)[1])
        check_files({}, files, path, machine)
        return files[path]

    return read


def find_blocks(reply: str, new_file: str | None) -> tuple[str, list[blocks.Edit]]:
    """Split a reply into its prose and its edits. A lone code fence stands for the one new file asked for."""
    prose, found = blocks.parse(reply)
    if not found and new_file:
        fences = re.findall(r"^```(?:python|py)?\n(.*?)^```\s*$", reply, re.DOTALL | re.MULTILINE)
        if len(fences) == 1:
            return reply.replace(fences[0], ""), [blocks.Write(new_file, fences[0])]
    return prose, found


def check_files(before: Files, after: Files, needs: str | None, machine: Machine) -> None:
    """Refuse files that lack `needs`, or in which a changed Python file does not parse."""
    if needs and needs not in after:
        raise ValueError(f"There must be a file {needs}.")
    # This Python cannot judge the syntax of a newer one.
    if tuple(map(int, machine.python.split(".")[:2])) > sys.version_info[:2]:
        return
    for path, text in after.items():
        if path.endswith(".py") and text != before.get(path):
            try:
                parse(text.removeprefix("\ufeff"))
            except (SyntaxError, RecursionError, MemoryError) as error:
                raise ValueError(f"{path} would not be valid Python: {error}") from None
