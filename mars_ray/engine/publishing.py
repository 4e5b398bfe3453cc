"""Assembling best/ from nodes, with what it takes to run them again."""

import shutil
import threading
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from mars_ray.engine.inputs import Inputs
from mars_ray.store import best
from mars_ray.store.events import Answered, Node
from mars_ray.store.folder import RunFolder
from mars_ray.store.solutions import Solutions
from mars_ray.store.state import State


def member_folder(stage: Path, weights: Mapping[int, float], node: int) -> Path:
    return stage if len(weights) == 1 else stage / "members" / str(node)


class Publisher:
    """Needs no Ray, and may be called from any thread."""

    def __init__(self, folder: RunFolder, inputs: Inputs) -> None:
        self._folder, self._inputs = folder, inputs
        self._lock = threading.Lock()
        self._newest = 0

    def publish_node(self, node: Node, stage: Path) -> None:
        """A new best node, with the trained files that are already in `stage`."""
        with self._lock:
            if node.id < self._newest:  # a later and better node overtook it
                shutil.rmtree(stage)
                return
            self._newest = node.id
            submission = self._folder.node_submission(node.id).read_bytes() if self._inputs.task else None
            self._install(Answered(source="search", weights={node.id: 1.0}), [node], submission, stage)

    def publish(self, answer: Answered, nodes: list[Node], submission: bytes, stage: Path) -> None:
        with self._lock:
            self._install(answer, nodes, submission, stage)

    def repair(self, state: State) -> Answered | None:
        """Make the files agree with the journal after a stop. Returns the event to record, if that takes one."""
        if state.best is None:
            return None
        plain = Answered(source="search", weights={state.best.id: 1.0})
        with self._lock:
            if best.is_installed(self._folder, state.answered or plain):
                return None
        self.publish_node(state.best, best.new_stage(self._folder))
        return plain if state.answered else None

    def _install(self, answer: Answered, nodes: list[Node], submission: bytes | None, stage: Path) -> None:
        task, repository = self._inputs.task, self._inputs.repository
        with closing(Solutions(self._folder.solutions)) as solutions:
            for node in nodes:
                best.write_files(member_folder(stage, answer.weights, node.id), solutions.files(node.commit))
            # The user's own code is always the first node. A blend's patch leads to its best member.
            patch = solutions.patch("node/1", nodes[0].commit) if repository else None
            solutions.mark_best(nodes[0].commit)
        if task and submission is not None:
            best.write_files(stage, {"reproduce.py": task.reproducer(answer.weights)})
            best.write_files(stage, {"submission.csv": submission})
            (stage / "input").symlink_to("../input")
        elif repository:
            assets = repository.assets_in(repository.root)
            best.write_files(
                stage, {name: data for name, data in assets.copies.items() if not (stage / name).exists()}
            )
            for name, target in assets.links.items():
                if not (stage / name).exists():
                    (stage / name).parent.mkdir(parents=True, exist_ok=True)
                    (stage / name).symlink_to(target)
            for name in assets.executable:
                if (stage / name).exists():
                    (stage / name).chmod(0o755)
        best.install(self._folder, stage, answer, submission, patch)
