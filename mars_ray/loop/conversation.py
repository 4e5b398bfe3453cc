"""A step as a conversation: the author edits and runs commands, until a reply with none submits the files."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from mars_ray.errors import NoMoreCalls, NoReply
from mars_ray.execution.runner import SCRATCH
from mars_ray.loop.control import now
from mars_ray.loop.run import Run
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.loop.workbench import Workbench
from mars_ray.operators import reading
from mars_ray.operators.protocol import Change
from mars_ray.prompts.reading import find_blocks
from mars_ray.prompts.rendering import Dialogue, Turn, clip
from mars_ray.prompts.request import Request
from mars_ray.search.lessons import Lesson
from mars_ray.search.schedule import STEP_SHARE
from mars_ray.solution.blocks import Command, split_commands
from mars_ray.solution.edits import NoChange
from mars_ray.solution.files import Files, imports

FIRST_TURNS = 3  # while the search has no answer
STEP_COMMANDS = 3  # a step's commands may take this many times the limit on one
MONEY_MARGIN = 4  # a step must end once the budget has less than this many times what it has cost
OUTPUT = 8000  # characters shown of one command's output


@dataclass(frozen=True)
class ParsedReply:
    text: str
    change: Change
    commands: Sequence[Command]  # with none, the change is the step's result


class Conversation:
    def __init__(
        self,
        run: Run,
        expansion: int,
        announce: Callable[[str], Awaitable[None]],
        claim: Callable[[Files], Awaitable[str | None]],
        partners: Sequence[int] = (),
    ) -> None:
        """`claim` reserves code for the next node, or says why it cannot. `partners` are more nodes to read."""
        self._partners = partners
        self._run, self._expansion, self._announce, self._claim = run, expansion, announce, claim
        self.transcript = ""  # each command, and what came of it
        self.slot_seconds = 0.0

    async def hold(self, request: Request, files: Files, lessons: Sequence[Lesson], seconds: float) -> Change:
        """Return the change that the author arrives at. `seconds` is what the search has left for it."""
        run, end = self._run, now() + seconds * STEP_SHARE
        dialogue, others = await self._opening(files, end - now())
        bench = Workbench(run, self._expansion, files, others, dialogue.seconds)
        so_far, left = Change("", [], files), dialogue.replies
        try:
            while True:
                said = await self._ask(request, dialogue, files, bench, lessons, is_last=left == 1)
                plan, cited = said.change.plan or so_far.plan, [*so_far.cited, *said.change.cited]
                so_far = Change(plan, list(dict.fromkeys(cited)), said.change.files)
                if plan and not (dialogue.turns and said.commands):
                    await self._announce(plan)
                if not said.commands:
                    return so_far
                bench.files = said.change.files
                outputs = [(how, clip(log, OUTPUT, 0.4)) for how, log in await bench.run(said.commands)]
                self._note(said, outputs)
                # Cut only here, so that the next commands get all the time that the author is told of.
                bench.seconds_left = min(bench.seconds_left, end - now())
                left = left - 1 if bench.seconds_left >= 1 and self._has_money() else 1
                turn = Turn(said.text, outputs, left, bench.seconds_left)
                dialogue = replace(dialogue, turns=[*dialogue.turns, turn])
        except (NoReply, NoMoreCalls):
            with suppress(ValueError):  # the work so far is paid for, and may be a solution
                solution = self._solution(bench, files, bench.files)
                if not await self._refusal(solution):
                    return replace(so_far, files=solution)
            raise
        finally:
            self.slot_seconds = bench.slot_seconds
            await bench.close()

    async def _opening(self, files: Files, seconds: float) -> tuple[Dialogue, Files]:
        """Return the conversation's limits, and the code of the other leading nodes."""
        run, listed, others = self._run, [], dict[str, str]()
        leaders = await run.tree(TreeActor.leaders)
        partners = [await run.tree(TreeActor.node, id) for id in self._partners]
        for leader in {node.id: node for node in (*partners, *leaders)}.values():
            if (code := await run.tree(TreeActor.files, leader)) != files:
                listed.append((folder := f"{SCRATCH}/node_{leader.id}", leader.score or 0, leader.plan))
                others |= {f"{folder}/{path}": text for path, text in code.items()}
        replies = run.settings.search.turns if leaders else min(run.settings.search.turns, FIRST_TURNS)
        seconds = min(seconds, STEP_COMMANDS * run.context.command_seconds)
        return Dialogue(replies if seconds >= 1 else 1, seconds, listed), others

    async def _ask(
        self,
        request: Request,
        dialogue: Dialogue,
        before: Files,
        bench: Workbench,
        lessons: Sequence[Lesson],
        is_last: bool,
    ) -> ParsedReply:
        context, files = self._run.context, bench.files

        def read(reply: str) -> ParsedReply:
            rest, commands = split_commands(reply)
            needs = context.rules.script
            prose, edits = find_blocks(rest, None if commands or needs in files else needs)
            after = files
            with suppress(NoChange):
                after = reading.edited(context, files, edits)
            if is_last or not commands:
                after, commands = self._solution(bench, before, after), []
            return ParsedReply(reply, reading.change(prose, lessons, after), commands)

        async def vet(said: ParsedReply) -> str | None:
            after = said.change.files
            return await (self._run.provisions.provide(after) if said.commands else self._refusal(after))

        return await self._run.asker.ask(request, read, self._expansion, vet, dialogue)

    def _solution(self, bench: Workbench, before: Files, files: Files) -> Files:
        """Return the files less the experiments. Raises ValueError unless they are a change worth running."""
        if (after := bench.solution(files, before)) == before:
            raise ValueError(
                "It ends the step, so no command in it runs, and the solution is unchanged. Use FILE or EDIT blocks."
            )
        for path, text in after.items():
            if text != before.get(path) and any(name.partition(".")[0] == SCRATCH for name in imports(text)):
                raise ValueError(f"{path} imports from {SCRATCH}/, which is no part of the solution.")
        reading.check_change(self._run.context, before, after, self._run.context.rules.script)
        return after

    async def _refusal(self, files: Files) -> str | None:
        return await self._run.provisions.provide(files) or await self._claim(files)

    def _has_money(self) -> bool:
        caller = self._run.asker.caller
        return caller.budget.share_left > MONEY_MARGIN * caller.budget.share(caller.spent[self._expansion])

    def _note(self, said: ParsedReply, outputs: Sequence[tuple[str, str]]) -> None:
        self.transcript += f"# {said.change.plan}\n" if said.change.plan else ""
        for path, text in said.change.files.items():
            if path.startswith(f"{SCRATCH}/") and text in said.text:
                self.transcript += f"[{path}]\n{text}\n"
        for command, (how, log) in zip(said.commands, outputs, strict=False):
            self.transcript += f"$ {command.script.strip()}\n{log.rstrip()}\n[{how}]\n\n"
