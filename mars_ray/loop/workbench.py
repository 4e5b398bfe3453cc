"""Where an author's commands run during one step: the solution's files, and what earlier commands wrote."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from mars_ray.errors import GaveUp
from mars_ray.execution.packages import REQUIREMENTS
from mars_ray.execution.runner import SCRATCH, JobLost, JobResult, JobSpec, Shell
from mars_ray.loop.provisions import provided
from mars_ray.loop.run import Run
from mars_ray.operators.reading import edited
from mars_ray.solution.blocks import Command, Delete, EditError, Write
from mars_ray.solution.files import Files

MAX_COMMANDS = 4  # in one reply
MAX_SCRIPT = 30_000  # characters; the kernel limits the size of one argument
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

    async def run(self, commands: Sequence[Command]) -> list[tuple[str, str]]:
        """Run commands in turn. Returns how each ended, and what it printed."""
        job = provided(self._run, self._run.problem.jobs("command", self.files, 0)[0])
        outputs = [await self._run_one(job, command) for command in commands[:MAX_COMMANDS]]
        surplus = (f"not run, nor any after it: a reply may have {MAX_COMMANDS}.", "")
        return [*outputs, surplus] if commands[MAX_COMMANDS:] else outputs

    async def close(self) -> None:
        """Remove what the commands wrote."""
        if self._last:
            with suppress(JobLost):
                await self._run.executor.runner.collect(self._last, None)

    async def _run_one(self, job: JobSpec, command: Command) -> tuple[str, str]:
        run, last = self._run, self._last
        if self.seconds_left < 1:
            return "not run: this step's time for commands is used up.", ""
        if len(command.script) > MAX_SCRIPT or "\0" in command.script:
            return f"not run: it must be text of at most {MAX_SCRIPT:,} characters.", ""
        job = replace(
            job,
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
        return end + self._take_source(result.source), result.outcome.log

    def _take_source(self, source: Mapping[str, str | None]) -> str:
        """Take over a command's changes to the solution, under the rules for any edit. Says what was done."""
        edits = [
            Delete(path) if text is None else Write(path, self._run.redact(text).replace("\r\n", "\n"))
            for path, text in source.items()
            if path in self.files or path not in self._others
        ]
        if not edits:
            return ""
        try:
            self.files = edited(self._run.context, self.files, edits)
        except EditError as error:
            return f" Its changes to the solution are undone: {error}"
        return f" It changed {', '.join(edit.path for edit in edits)[:300]}."
