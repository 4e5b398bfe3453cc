"""The tree actor: the only owner of the state, and the only writer of the journal and of git.

It is a plain class. Ray restarts it after a crash and repeats the call that was cut off, so it begins by
replaying the journal, and calling any method twice does no more than calling it once.
"""

import time
from functools import lru_cache

from mars_ray.engine import briefs
from mars_ray.engine.briefs import Assignment, Evidence, Study
from mars_ray.search.lessons import Lesson, Pool
from mars_ray.search.schedule import Room
from mars_ray.search.tree import ROOT
from mars_ray.solution.files import Files
from mars_ray.store import events as e
from mars_ray.store.events import Node
from mars_ray.store.folder import Follower, RunFolder, write_atomically
from mars_ray.store.journal import Writer
from mars_ray.store.solutions import Solutions
from mars_ray.store.summary import write_result, write_tables

TABLES_SHARE = 0.02  # of the actor's time, at most, goes to rewriting the tables of a long run
REVIEW_BATCH = 16


class TreeActor:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._journal = Writer(folder.journal)
        self._replay()
        self._solutions = Solutions(folder.solutions)
        self._solutions.tidy(len(self.state.nodes))
        self._files = lru_cache(64)(self._solutions.files)
        self._claims: dict[int, str] = {}  # expansion -> the fingerprint of the code that it is about to run
        self._tables_due = 0.0

    def _replay(self) -> None:
        follower = Follower(self.folder)
        self._keys = {event.key for event in follower.read()}
        self._journal.cut(follower.reader.offset)
        self.state = follower.state
        self._executed = {node.fingerprint: node.id for node in self.state.nodes.values()}

    def record(self, event: e.AnyEvent) -> None:
        if event.key in self._keys:
            return
        try:
            # Applied first, so that the journal never gains a line that cannot be replayed.
            self.state.apply(event)
            self._journal.append(event)
        except BaseException:
            self._replay()
            raise
        self._keys.add(event.key)

    def ask(self, expansion: int, slots: int, seconds: float) -> Assignment | None:
        """Select a node, and start this expansion there. None means that nothing should start now."""
        state = self.state
        if expansion not in state.expansions:
            choice = state.scheduler.next(Room(slots, seconds, len(state.nodes), state.settings.budget.nodes))
            if choice is None:
                return None
            self.record(
                e.ExpansionStarted(
                    expansion=expansion,
                    action="draft" if choice.parent == ROOT else "improve",
                    parent=choice.parent,
                    dead_end=choice.dead_end,
                    theme=briefs.theme(state, choice.parent),
                )
            )
        return self.assignment(expansion)

    def assignment(self, expansion: int) -> Assignment:
        record = self.state.expansions[expansion]
        origin = briefs.origin(self.state, record)
        latest = self.state.last_node(expansion) if record.nodes else origin
        return briefs.assignment(self.state, record, origin, self.files(latest) if latest else {})

    def claim(self, expansion: int, fingerprint: str) -> str | None:
        """Reserve code for one execution. Where it has run, or is about to, say so instead."""
        if fingerprint in self._executed:
            node = self.state.nodes[self._executed[fingerprint]]
            outcome = "failed" if node.score is None else f"scored {node.score:.5g}"
            return f"The result is the same code as a solution that already ran, and {outcome}."
        if any(fingerprint == claimed and other != expansion for other, claimed in self._claims.items()):
            return "The result is the same code as a solution that is already running."
        self._claims[expansion] = fingerprint
        return None

    def tell(
        self, node: Node, files: Files, log: str, predictions: bytes | None, submission: bytes | None
    ) -> tuple[Node, bool]:
        """Add a node, and back-propagate if it is valid. Returns it with its id, and whether it is the best."""
        state = self.state
        for known in (state.nodes[id] for id in state.expansions[node.expansion].nodes):
            if known.exec_start == node.exec_start:
                return known, known is state.best
        # The journal's line comes last: a node that it names is whole.
        node = node.model_copy(update={"id": len(state.nodes) + 1})
        reward = state.tree.reward
        is_best = node.score is not None and reward.signed(node.score) > reward.best
        write_atomically(self.folder.log(node.id), log.encode())
        for path, content in (
            (self.folder.predictions(node.id), predictions),
            (self.folder.node_submission(node.id), submission if is_best else None),
        ):
            if content is None:
                path.unlink(missing_ok=True)  # left by a node that was killed before it took this id
            else:
                write_atomically(path, content)
        parent = state.nodes[node.parent].commit if node.parent else None
        node = node.model_copy(update={"commit": self._solutions.commit(node, files, parent)})
        self.record(e.NodeAdded(node=node))
        self._executed[node.fingerprint] = node.id
        self._claims.pop(node.expansion, None)
        return node, is_best

    def may_repair(self, expansion: int) -> bool:
        """Whether a chain goes on after a buggy node. One that does not is back-propagated as failed."""
        state, settings = self.state, self.state.settings
        chain = [state.nodes[id] for id in state.expansions[expansion].nodes]
        if chain[-1].repairs >= settings.search.n_d:
            self.give_up(expansion, f"Still failing after {chain[-1].repairs} repairs: {chain[-1].problem}")
        elif sum(node.seconds for node in chain) >= 2 * settings.budget.node_seconds:
            self.give_up(expansion, f"Still failing after twice budget.node_time: {chain[-1].problem}")
        elif settings.budget.nodes and len(state.nodes) + state.tree.in_flight > settings.budget.nodes:
            self.give_up(expansion, "budget.nodes leaves no room for a repair.")
        return state.expansions[expansion].status == "in_flight"

    def give_up(self, expansion: int, reason: str) -> None:
        self._claims.pop(expansion, None)
        if self.state.expansions[expansion].status == "in_flight":
            self.record(e.ExpansionEnded(expansion=expansion, reason=reason))

    def outcome(self, expansion: int) -> str | None:
        """Why an expansion gave no valid node; None where it gave one."""
        record = self.state.expansions[expansion]
        return None if record.status == "valid" else record.reason

    def files(self, node: Node) -> Files:
        return self._files(node.commit)

    def lessons(self, pool: Pool) -> list[Lesson]:
        return briefs.lessons(self.state, pool)

    def candidates(self, pool: Pool) -> dict[str, str]:
        return {key: lesson.text for key, lesson in list(self.state.candidates[pool].items())[:REVIEW_BATCH]}

    def leaders(self) -> list[Node]:
        return briefs.leaders(self.state)

    def node_count(self) -> int:
        return len(self.state.nodes)

    def study(self, node_id: int) -> Study:
        state, node = self.state, self.state.nodes[node_id]
        best = next((best for best in reversed(state.bests) if best.id < node_id), None)
        origin = briefs.origin(state, state.expansions[node.expansion])
        repaired = state.nodes[node.parent] if node.parent and node.action == "debug" else None
        return Study(
            subject=self._evidence(node),
            repaired=self._evidence(repaired) if repaired else None,
            best=self._evidence(best) if best and node.score is not None else None,
            parent=self._evidence(origin) if origin else None,
        )

    def _evidence(self, node: Node) -> Evidence:
        return Evidence(
            node, briefs.result(self.state, node), self.files(node), self.folder.read_log(node.id)
        )

    def refresh(self) -> None:
        """Bring result.json, and now and then the tables, up to date."""
        write_result(self.folder, self.state)
        if (began := time.monotonic()) >= self._tables_due:
            write_tables(self.folder, self.state)
            self._tables_due = began + (time.monotonic() - began) / TABLES_SHARE

    def drop_unexecuted(self) -> None:
        """Forget expansions that made no node. Open chains stay, for a resume to take up."""
        for expansion in self.state.expansions.values():
            if expansion.status == "in_flight" and not expansion.nodes:
                self.give_up(expansion.id, "The run stopped.")

    def stop(self, stopped: e.Stopped) -> None:
        self.drop_unexecuted()
        self.record(stopped)
        write_result(self.folder, self.state)
        write_tables(self.folder, self.state)

    def close(self) -> None:
        self._solutions.close()
        self._journal.close()
