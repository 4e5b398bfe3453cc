"""The tree actor: the only owner of the state, and the only writer of the journal and of git.

It is a plain class. Ray restarts it after a crash and repeats the call that was cut off, so it begins by
replaying the journal, and calling any method twice does no more than calling it once.
"""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from functools import partial

from mars_ray.execution.job import Progress
from mars_ray.loop import briefs
from mars_ray.loop.briefs import Assignment, Evidence, ReflectionBrief
from mars_ray.operators.context import Brief
from mars_ray.search.lessons import Lesson, Pool
from mars_ray.search.policy import ExtendedPolicy, Policy, Running
from mars_ray.search.schedule import Room, Scheduler
from mars_ray.search.stopping import Sample
from mars_ray.solution.files import Files
from mars_ray.store import events as e
from mars_ray.store.events import Node
from mars_ray.store.folder import RunFolder
from mars_ray.store.storage import Artifacts, FolderStorage, Storage

REVIEW_BATCH = 16
WATCHED = "solution", "tuning", "rerun", "final"  # the executions that the policy may stop


class TreeActor:
    def __init__(
        self,
        open_storage: Callable[[], Storage],
        clock: Callable[[], float],
        make_policy: Callable[[Scheduler], Policy] = ExtendedPolicy,
    ) -> None:
        """`clock` gives the seconds of budget.time that are used."""
        self._storage, self._clock, self._make_policy = open_storage(), clock, make_policy
        self._claims: dict[int, str] = {}  # expansion -> the fingerprint of the code that it is about to run
        try:
            self._replay()
        except BaseException:
            self.close()
            raise

    def _replay(self) -> None:
        self.state, self._keys = self._storage.replay()
        self._executed = {node.fingerprint: node.id for node in self.state.nodes.values()}
        self._built_policy: Policy | None = None

    @property
    def _policy(self) -> Policy:
        self._built_policy = self._built_policy or self._make_policy(self.state.scheduler)
        return self._built_policy

    def record(self, event: e.AnyEvent) -> None:
        if event.key in self._keys:
            return
        event = event.model_copy(update={"time": time.time(), "elapsed": self._clock()})
        try:
            # Applied first, so that the journal never gains a line that cannot be replayed.
            self.state.apply(event)
            self._storage.append(event)
        except BaseException:
            self._replay()
            raise
        self._keys.add(event.key)

    def ask(self, expansion: int, slots: int, seconds: float) -> Assignment | None:
        """Start this expansion where the policy chooses. None means that nothing should start now."""
        state = self.state
        if expansion not in state.expansions:
            decision = self._policy.next(Room(slots, seconds, len(state.nodes), state.settings.budget.nodes))
            if decision is None:
                return None
            self.record(
                e.ExpansionStarted(
                    expansion=expansion,
                    operator=decision.operator,
                    parents=list(decision.parents),
                    dead_end=decision.dead_end,
                )
            )
        return self.assignment(expansion)

    def assignment(self, expansion: int) -> Assignment:
        return briefs.assignment(self.state, self._storage, self.state.expansions[expansion])

    def pick_theme(self, expansion: int, themes: Sequence[str]) -> tuple[str, Brief]:
        """Give an expansion the theme that the fewest of its siblings have. Returns it, and a new brief."""
        own = self.state.expansions[expansion]
        if (theme := own.theme) is None:
            used = Counter(sibling.theme for sibling in briefs.siblings(self.state, own))
            theme = min(themes, key=used.__getitem__)
            self.record(e.Planned(expansion=expansion, theme=theme))
        return theme, self.assignment(expansion).brief

    def claim(self, expansion: int, fingerprint: str) -> str | None:
        """Reserve code for one execution. Where it has run, or is about to, say so instead."""
        if fingerprint in self._executed:
            node = self.state.nodes[self._executed[fingerprint]]
            outcome = "failed" if node.score is None else f"scored {node.score:.7g}"
            return f"The result is the same code as a solution that already ran, and {outcome}."
        if any(fingerprint == claimed and other != expansion for other, claimed in self._claims.items()):
            return "The result is the same code as a solution that is already running."
        self._claims[expansion] = fingerprint
        return None

    def report(self, key: str, progress: Progress, limit: float) -> str | None:
        """Record how an execution is doing. Returns the policy's reason to stop it, if it has one."""
        execution = self.state.running[key]
        if progress.line != execution.line:
            self.record(e.Progressed(execution=key, line=progress.line))
        expansion = self.state.expansions.get(execution.expansion or 0)
        if execution.purpose not in WATCHED or (expansion and expansion.operator == e.GIVEN):
            return None
        is_same_command = execution.samples and execution.samples[-1].seconds <= progress.seconds
        earlier = execution.samples if is_same_command else []  # each command's clock starts at zero
        execution.samples = [*earlier, Sample(progress.seconds, progress.step, progress.printed)]
        job = Running(execution.expansion, progress.seconds, progress.line, limit, execution.samples)
        return self._policy.should_stop(job)

    def would_lead(self, expansion: int, score: float) -> bool:
        """Whether a node with this score would be a leader if it were added now, and so needs its files."""
        node = Node.model_construct(id=len(self.state.nodes) + 1, expansion=expansion, score=score)  # type: ignore[call-arg]
        return any(leader is node for leader in self.state.leaders_with(node))

    def would_be_best(self, score: float) -> bool:
        best, signed = self.state.best, self.state.tree.reward.signed
        return best is None or signed(score) > signed(best.score or 0)

    def run_noise(self) -> float:
        return self.state.run_noise

    def is_assessed(self) -> bool:
        return self.state.final is not None

    def is_explained(self, weights: Mapping[int, float]) -> bool:
        explained = self.state.explained
        return bool(explained and explained.weights == weights and not explained.explanation.no_importances)

    def seconds(self) -> float:
        return self.state.seconds

    def tell(self, node: Node, artifacts: Artifacts) -> tuple[Node, list[Node]]:
        """Add a node, and back-propagate if it is valid. Returns it with its id, and the leaders."""
        state = self.state
        if (known := self._executed.get(node.fingerprint)) and state.nodes[known].expansion == node.expansion:
            return state.nodes[known], state.leaders
        node = node.model_copy(update={"id": len(state.nodes) + 1})
        leaders = [] if node.score is None else [leader.id for leader in state.leaders_with(node)]
        if leaders[:1] != [node.id]:
            artifacts = replace(artifacts, submission=None)
        # The journal is written last, so every node in it has all its files.
        parents = [state.nodes[parent] for parent in node.parents]
        commit = self._storage.save(node, parents, artifacts, node.id in leaders)
        node = node.model_copy(update={"commit": commit})
        self.record(e.NodeAdded(node=node))
        self._executed[node.fingerprint] = node.id
        self._claims.pop(node.expansion, None)
        return node, state.leaders

    def give_up(self, expansion: int, reason: str) -> None:
        """End an expansion that has no valid node. A chain is back-propagated as failed."""
        self._claims.pop(expansion, None)
        if self.state.expansions[expansion].status == "in_flight":
            self.record(e.ExpansionEnded(expansion=expansion, reason=reason))

    def node(self, number: int) -> Node:
        return self.state.nodes[number]

    def files(self, node: Node) -> Files:
        return self._storage.files(node)

    def log(self, node: Node) -> str:
        return self._storage.log(node)

    def lessons(self, pool: Pool) -> list[Lesson]:
        return briefs.lessons(self.state, pool)

    def candidates(self, pool: Pool) -> dict[str, str]:
        return {key: lesson.text for key, lesson in list(self.state.candidates[pool].items())[:REVIEW_BATCH]}

    def leaders(self) -> list[Node]:
        return self.state.leaders

    def ranked(self) -> list[Node]:
        return self.state.ranked(node for node in self.state.nodes.values() if node.score is not None)

    def reflection_brief(self, node_id: int) -> ReflectionBrief:
        """Gather what reflection needs to know of a node."""
        state, node = self.state, self.state.nodes[node_id]
        best = next((best for best in reversed(state.bests) if best.id < node_id), None)
        origins = briefs.origins(state, state.expansions[node.expansion])
        repaired = state.nodes[node.parent] if node.parent and node.action == "debug" else None
        return ReflectionBrief(
            subject=self._evidence(node),
            repaired=self._evidence(repaired) if repaired else None,
            best=self._evidence(best) if best and node.score is not None else None,
            parent=self._evidence(origins[0]) if origins else None,
        )

    def _evidence(self, node: Node) -> Evidence:
        result = None if node.score is None else briefs.result(self.state, node)
        return Evidence(node, result, self.files(node), self.log(node))

    def refresh(self) -> None:
        """Bring result.json, and now and then the tables, up to date."""
        self._storage.write_views(self.state)

    def drop_unexecuted(self) -> None:
        """Forget expansions that made no node. Open chains stay, for a resume to take up."""
        for expansion in self.state.expansions.values():
            if expansion.status == "in_flight" and not expansion.nodes:
                self.give_up(expansion.id, "The run stopped.")

    def stop(self, stopped: e.Stopped) -> None:
        self.drop_unexecuted()
        self.record(stopped)
        self._storage.write_views(self.state, final=True)

    def close(self) -> None:
        self._storage.close()


def open_tree(folder: RunFolder, clock: Callable[[], float]) -> AbstractContextManager[TreeActor]:
    """Open a run's tree actor in this process, to add to the journal while no search is running."""
    return closing(TreeActor(partial(FolderStorage, folder), clock))
