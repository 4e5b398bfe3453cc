"""Reading replies that propose a change."""

import re
from collections.abc import Sequence

from mars_ray.execution.hub import named_models
from mars_ray.execution.outputs import PRIVATE
from mars_ray.operators.context import Context
from mars_ray.operators.protocol import Change
from mars_ray.prompts.reading import check_files, find_blocks
from mars_ray.prompts.request import Reader
from mars_ray.search.lessons import Lesson, citations
from mars_ray.solution.blocks import Edit
from mars_ray.solution.edits import apply
from mars_ray.solution.files import Files, changed_names, only_reseeds

CITATION_LINE = re.compile(r"[*_`]*\blessons[*_]*:[*_ ]*(none|\[?[SD]\d+).*$", re.IGNORECASE | re.MULTILINE)


def idea(lessons: Sequence[Lesson]) -> Reader[Change]:
    """Read a plan in prose, with no code."""

    def read(reply: str) -> Change:
        proposed = change(reply, lessons, {})
        if not proposed.plan:
            raise ValueError("The reply holds no idea.")
        return proposed

    return read


def edits(context: Context, files: Files, lessons: Sequence[Lesson], needs: str | None) -> Reader[Change]:
    """Read blocks that change `files`, and that leave the file `needs` among them."""

    def read(reply: str) -> Change:
        prose, found = find_blocks(reply, None if needs in files else needs)
        after = edited(context, files, found)
        check_change(context, files, after, needs)
        return change(prose, lessons, after)

    return read


def edited(context: Context, files: Files, found: Sequence[Edit]) -> Files:
    return apply(files, found, [PRIVATE, *context.rules.locked])


def check_change(context: Context, before: Files, after: Files, needs: str | None) -> None:
    """Raise ValueError for a solution that is not worth running, or that may not run."""
    check_files(before, after, needs, context.hardware.machine)
    if context.hub:
        named_models(after, context.rules.model_lists)  # refuses a malformed list
    if only_reseeds(before, after):
        raise ValueError("It changes only random seeds, and a lucky seed is no better solution.")
    if changed := changed_names(before, after, context.rules.locked_names):
        raise ValueError(f"It changes {changed[0]}, which is part of the scoring and is protected.")


def change(prose: str, lessons: Sequence[Lesson], files: Files) -> Change:
    return Change(CITATION_LINE.sub("", prose).strip()[:4000], citations(prose, lessons), files)
