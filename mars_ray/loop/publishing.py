"""Keeping the answer in best/. It is replaced in one step, and only by a better one."""

import threading
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from mars_ray.execution.outputs import remove
from mars_ray.problem.protocol import Problem
from mars_ray.store import best
from mars_ray.store.events import Answered, AnyEvent, Node
from mars_ray.store.folder import RunFolder, link_tree, write_atomically
from mars_ray.store.solutions import Solutions
from mars_ray.store.state import State
from mars_ray.threads import in_thread


def member_folder(stage: Path, weights: Mapping[int, float], node: int) -> Path:
    return stage if len(weights) == 1 else stage / "members" / str(node)


def single_node(node: Node) -> Answered:
    """Return the answer that is one node, as the search ran it."""
    return Answered(source="search", weights={node.id: 1.0}, score=node.score or 0)


class Publisher:
    def __init__(
        self, folder: RunFolder, problem: Problem, record: Callable[[AnyEvent], Awaitable[None]]
    ) -> None:
        self._folder, self._problem, self._record = folder, problem, record
        self._lock = threading.RLock()
        self.current = best.installed(folder)

    def improves(self, answer: Answered) -> bool:
        """Whether an answer scores better than the current one, or is that one rerun on all the data."""
        if not (old := self.current):
            return True
        gain = answer.score - old.score if self._problem.facts.higher_is_better else old.score - answer.score
        return gain > 0 or (answer.weights == old.weights and answer.rerun and not old.rerun)

    async def update(self, leaders: Sequence[Node], dropped: Collection[int]) -> None:
        """Offer the best node, and delete the trained files of nodes that no longer lead."""
        answer = single_node(leaders[0])
        if (dropped or self.improves(answer)) and await in_thread(self._update, leaders, dropped):
            await self._record(answer)

    async def offer(self, answer: Answered, stage: Path) -> None:
        """Publish an answer if it is better. `stage` holds its submission, and a rerun's trained files."""
        if await in_thread(self._offer, answer, stage):
            await self._record(answer)

    def has_trained_files(self, answer: Answered) -> bool:
        """Whether the files that its nodes trained in the search are still there."""
        return all(self._folder.trained(node).is_dir() for node in answer.weights)

    def repair(self, state: State) -> Answered | None:
        """Bring best/ up to date after a stop. Returns its answer if the journal does not have that yet."""
        with self._lock:
            if state.leaders:
                kept = {int(path.parent.name) for path in self._folder.path.glob("nodes/*/trained")}
                dropped = kept.intersection(state.nodes) - {leader.id for leader in state.leaders}
                self._update(state.leaders, dropped)
            if not (answer := self.current):
                return None
            recorded = state.answered
            is_new = not recorded or (recorded.weights, recorded.rerun) != (answer.weights, answer.rerun)
            self._copy_out(answer, with_submission=is_new)  # the user may have run reproduce.py since
            return answer if is_new else None

    def _update(self, leaders: Sequence[Node], dropped: Collection[int]) -> bool:
        with self._lock:
            if is_better := self.improves(answer := single_node(leaders[0])):
                stage, submission = self._folder.new_stage(), self._folder.node_submission(leaders[0].id)
                if submission.exists():
                    write_atomically(stage / self._folder.submission.name, submission)
                self._offer(answer, stage)
            for node in dropped:
                remove(self._folder.trained(node))
            return is_better

    def _offer(self, answer: Answered, stage: Path) -> bool:
        with self._lock:
            if not self.improves(answer):
                return False
            with closing(Solutions(self._folder.solutions)) as solutions:
                code = {node: solutions.files(f"node/{node}") for node in answer.weights}
                for node in answer.weights:
                    member = member_folder(stage, answer.weights, node)
                    if not answer.rerun and self._folder.trained(node).is_dir():
                        link_tree(self._folder.trained(node), member)
                    for name, text in code[node].items():
                        (member / name).parent.mkdir(parents=True, exist_ok=True)
                        (member / name).write_bytes(text.encode())
            self._problem.export(answer.weights, code, stage)
            best.install(self._folder, stage, answer)
            self.current = answer
            self._copy_out(answer)
            return True

    def _copy_out(self, answer: Answered, with_submission: bool = True) -> None:
        """Write what follows from best/: submission.csv, best.patch and git's branch `best`."""
        folder, first = self._folder, next(iter(answer.weights))
        submission = folder.best / folder.submission.name
        if with_submission and submission.exists() and folder.node_submission(first).exists():
            write_atomically(folder.submission, submission)
        with closing(Solutions(folder.solutions)) as solutions:
            # The user's code is always the first node. A blend's patch leads to its first member.
            if given := self._problem.given:
                write_atomically(folder.patch, solutions.patch("node/1", f"node/{first}", given.patch_prefix))
            solutions.mark_best(f"node/{first}")
