"""Having the model write a layout script, and sending it back until it passes the checks."""

import re
from collections.abc import Awaitable, Callable

from mars_ray.errors import GaveUp, InputError, ScriptRejected
from mars_ray.execution.machine import Machine
from mars_ray.execution.packages import installable
from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.data.known import Known
from mars_ray.problem.data.prompts import WriteLayout
from mars_ray.problem.data.scripted.facts import USABLE
from mars_ray.problem.data.scripted.parts import SCRIPT
from mars_ray.problem.data.scripted.prepare import Preparer
from mars_ray.problem.data.scripted.preview import describe_files
from mars_ray.problem.data.scripted.task import ScriptTask
from mars_ray.problem.data.survey import Unknown
from mars_ray.prompts import reading
from mars_ray.prompts.request import Ask
from mars_ray.solution.edits import apply
from mars_ray.solution.files import Files
from mars_ray.threads import in_thread

TRIES = 5
PREVIEW_CHARS = 18_000
WISHES = {  # the settings that only the script can follow
    "target": "Predict {}.",
    "metric": "The metric is {}.",
    "positive_class": "The positive class is {}.",
    "split": "Units are withheld by this kind of split: {}.",
    "split_column": "A unit's `group` or `time` is the column {}.",
    "horizon": "Forecast {} time steps.",
    "series": "These columns name a series: {}.",
    "exclude": "No part may have the columns {}.",
    "missing_labels": "Besides a blank, these labels mean that an example has none: {}.",
    "encoding": "The text files are in {}.",
    "decimal": "Numbers have a decimal {}.",
}


async def write_layout(
    seen: Unknown,
    sandbox: Sandbox,
    budget_seconds: float,
    machine: Machine,
    ask: Ask,
    notice: Callable[[str], Awaitable[None]],
    known: Known | None,
) -> ScriptTask:
    """Return the task that the model's script lays out. Raises InputError if it asks the user, or no script passes."""
    settings, why = seen.settings, seen.why.rstrip(".")
    given = settings.model_dump(exclude_defaults=True)
    wishes = [text.format(repr(given[name])) for name, text in WISHES.items() if name in given]
    preparer = Preparer(settings, seen.goal, seen.files, sandbox, budget_seconds, known, wishes)
    preview = await in_thread(lambda: describe_files(preparer.paths, PREVIEW_CHARS, settings.encoding))
    scorer = settings.scorer.read_text("utf-8", "replace") if settings.scorer else None
    scripts: Files = known.scripts if known else {}
    rejected = None
    if known and scripts:  # the code that is carried over reads what they write
        rejected = "the description or the user's wishes have changed since it was written"
        try:
            if (known.goal.split(), list(known.wishes)) == (seen.goal.split(), wishes):
                return await in_thread(preparer.prepare, scripts)
        except ScriptRejected as error:
            rejected = str(error).replace(f"{seen.files.scratch}/", "")
        rejected += ". It served an earlier run, so keep its units' ids and its layout as far as you can"

    def read(reply: str) -> Files | str:
        prose, edits = reading.find_blocks(reply, SCRIPT)
        if not edits and (doubt := re.search(r"UNCLEAR:\W*(.*)", prose, re.DOTALL)):
            return " ".join(doubt[1].split())[:1000]
        if not edits:
            raise ValueError(f"It has no FILE block for {SCRIPT}.")
        files = apply(scripts, edits)
        reading.check_files({}, files, SCRIPT, machine)
        return files

    await notice(f"No built-in layout fits, so the model is asked for a script: {why}.")
    seconds, copied = await in_thread(lambda: (preparer.seconds, preparer.copied_bytes()))
    if copied > 10**9:
        await notice(
            f"{copied / 1e9:.0f} GB of data are copied once, since they cannot be linked into execution.scratch."
        )
    for _ in range(TRIES):
        request = WriteLayout(
            seen.goal,
            preview,
            why,
            machine,
            installable(sandbox.settings, machine),
            seconds,
            USABLE,
            wishes,
            scorer,
            scripts,
            rejected,
        )
        try:
            if isinstance(reply := await ask(request, read), str):
                raise InputError(f"{reply}\nThe built-in layouts do not fit: {why}.")
            scripts = reply
            return await in_thread(preparer.prepare, scripts)
        except GaveUp as error:
            rejected = rejected or str(error)
            break
        except ScriptRejected as error:
            rejected = str(error).replace(f"{seen.files.scratch}/", "")
            lines = rejected.splitlines()
            await notice(f"The layout script was refused: {' ... '.join([lines[0], *lines[1:][-1:]])[:400]}")
    raise InputError(
        f"No built-in layout fits ({why}), and the model could not write a script for it: {rejected}\n"
        "Say in the description how the files are laid out, or use a layout of docs/tasks.md."
    )
