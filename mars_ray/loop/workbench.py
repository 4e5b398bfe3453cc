"""Where an author's commands run during one step: the solution's files, and what earlier commands wrote."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from mars_ray.errors import GaveUp
from mars_ray.execution.packages import REQUIREMENTS
from mars_ray.execution.runner import MODEL, SCRATCH, JobLost, JobResult, Shell
from mars_ray.loop.run import Run
from mars_ray.operators.reading import edited
from mars_ray.prompts.reading import check_files
from mars_ray.solution.blocks import Command, Delete, Write
from mars_ray.solution.edits import NoChange
from mars_ray.solution.files import Files, unmentioned

MAX_COMMANDS = 4  # in one reply
MAX_SCRIPT = 30_000  # characters; the kernel limits the size of one argument
MAX_GENERATED = 100  # distinct words and numbers that a command may add to the code, beyond those typed
# Installed packages are on PYTHONPATH, and authors often write `PYTHONPATH=. python`.
PRELUDE = (
    f'mkdir -p {SCRATCH}; export PYTHONPATH="$PWD${{PYTHONPATH:+:$PYTHONPATH}}"; _path=$PYTHONPATH; '
    'python() { PYTHONPATH="$PYTHONPATH:$_path" command python "$@"; }; '
)


class Workbench:
    def __init__(self, run: Run, expansion: int, files: Files, others: Files, seconds: float) -> None:
        """`others` are more files to read. `seconds` is for all the commands together."""
        self._run, self._expansion, self._others = run, expansion, others
        self.files, self.seconds_left = files, seconds
        self.slot_seconds = 0.0
        self._last: JobResult | None = None
        self._added: set[str] = set()  # the files that commands added to the solution
        self._reported: set[str] = set()  # the outputs that the author knows to be no part of it

    def solution(self, files: Files, before: Files) -> Files:
        """Return files less the experiments: the scratch folder, and modules from commands that nothing uses."""
        files = without_scratch(files, before)
        modules = {path for path in self._added & files.keys() if path.endswith(".py")}
        unused = unmentioned(files, modules - {*self._run.context.rules.entry_points, *before})
        return {path: text for path, text in files.items() if path not in unused}

    async def run(self, commands: Sequence[Command]) -> list[tuple[str, str]]:
        """Run commands in turn. Returns how each ended, and what it printed."""
        outputs = [await self._run_one(command) for command in commands[:MAX_COMMANDS]]
        surplus = (f"not run, nor any after it: a reply may have {MAX_COMMANDS}.", "")
        return [*outputs, surplus] if commands[MAX_COMMANDS:] else outputs

    async def close(self) -> None:
        """Remove what the commands wrote."""
        if self._last:
            with suppress(JobLost):
                await self._run.executor.runner.collect(self._last, None)

    async def _run_one(self, command: Command) -> tuple[str, str]:
        run, last = self._run, self._last
        if self.seconds_left < 1:
            return "not run: this step's time for commands is used up.", ""
        if len(command.script) > MAX_SCRIPT or "\0" in command.script:
            return f"not run: it must be text of at most {MAX_SCRIPT:,} characters.", ""
        job = replace(
            run.provisions.added_to(run.problem.jobs("command", self.files, 0)[0]),
            files={**self._others, **self.files},
            command=(*(() if command.gpu else ("nice",)), "bash", "-c", PRELUDE + command.script),
            seconds=min(run.context.command_seconds, self.seconds_left),
            keep=True,
            shell=Shell(command.gpu, ["*.py", REQUIREMENTS, *run.context.rules.model_lists], last),
        )
        try:
            if command.gpu:
                [result] = await run.executor.run([job], "command", self._expansion, urgent=True)
            else:
                result = await run.executor.run_aside(job)
        except (JobLost, GaveUp):
            return "its machine failed, through no fault of yours. Files that commands wrote may be gone.", ""
        await self.close()
        self._last = result
        self.seconds_left -= result.seconds
        self.slot_seconds += result.seconds * command.gpu
        end = f"ran for {result.seconds:.1f} seconds. {result.problem or ''}".strip()
        if last and last.outputs and last.machine_id != result.machine_id:
            end += " It ran on another machine, without the files that earlier commands wrote."
        return end + await self._take_source(result, command) + self._left_out(result), result.outcome.log

    async def _take_source(self, result: JobResult, command: Command) -> str:
        """Take over a command's changes to the solution, under the rules for any edit. Says what was done."""
        run, before = self._run, self.files
        source = {
            path: text for path, text in result.source.items() if path in before or path not in self._others
        }
        edits = [
            Delete(path) if text is None else Write(path, run.redact(text).replace("\r\n", "\n"))
            for path, text in source.items()
        ]
        try:
            after = edited(run.context, before, edits)
            if run.problem.facts.folds > 1:
                _refuse_generated(source.values(), [command.script, *before.values(), *self._others.values()])
            script = run.context.rules.script
            needs = script if script in before else None
            check_files(before, without_scratch(after, {}), needs, run.context.hardware.machine)
            if problem := await run.provisions.provide(after):
                raise ValueError(problem)
        except NoChange:
            return ""
        except ValueError as error:
            return f" Its changes to the solution are undone: {error}"
        self.files = after
        moved = {text for path, text in before.items() if path not in after and text}
        self._added |= {path for path in after.keys() - before.keys() if after[path] not in moved}
        changed, deleted = (
            [path for path in source if path in after],
            [path for path in source if path not in after],
        )
        return _listed("It changed", changed) + _listed("It deleted", deleted)

    def _left_out(self, result: JobResult) -> str:
        """Name, once each, the files that a command wrote and that the engine will not get."""
        expected = f"{SCRATCH}/", f"{MODEL}/", "submission.csv"
        names = [
            name for name in result.outputs if name not in result.source and not name.startswith(expected)
        ]
        names = [name for name in names if name in self.files or name not in self._reported]
        self._reported.update(names)
        return _listed("The engine will not get what it wrote to", names)


def _refuse_generated(changed: Iterable[str | None], written: Iterable[str]) -> None:
    """Raise ValueError for code that is mostly data. A command sees labels that the other folds score."""
    new = set(re.findall(r"\w+", "\n".join(filter(None, changed))))
    if new and len(new.difference(re.findall(r"\w+", "\n".join(written)))) > MAX_GENERATED:
        raise ValueError(
            "they put computed values into the code. Those could hold labels on which it will be scored, so "
            "main.py must compute them and save them in model/."
        )


def without_scratch(files: Files, before: Files) -> Files:
    return {
        path: text for path, text in files.items() if path in before or not path.startswith(f"{SCRATCH}/")
    }


def _listed(words: str, names: Sequence[str]) -> str:
    return f" {words} {', '.join(names)[:300]}." if names else ""
