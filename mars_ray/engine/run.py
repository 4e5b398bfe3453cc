"""What the parts of the driver share during one run."""

from collections.abc import Awaitable
from dataclasses import dataclass

from mars_ray.engine.cluster import Actor
from mars_ray.engine.control import in_thread
from mars_ray.engine.executor import Executor
from mars_ray.engine.models import Models
from mars_ray.engine.publishing import Publisher
from mars_ray.engine.tree_actor import TreeActor
from mars_ray.engine.worker import Receipt
from mars_ray.llm.requests import Context
from mars_ray.problem.data.task import Task
from mars_ray.problem.repository.snapshot import Repository
from mars_ray.redaction import Redactor
from mars_ray.settings import Settings
from mars_ray.store import best
from mars_ray.store import events as e
from mars_ray.store.folder import RunFolder


@dataclass(frozen=True)
class Run:
    settings: Settings
    folder: RunFolder
    tree: Actor[TreeActor]
    models: Models
    executor: Executor
    publisher: Publisher
    redact: Redactor
    context: Context
    task: Task | None  # None with task.evaluate, where the user's command does the scoring
    repository: Repository | None

    def record(self, event: e.AnyEvent) -> Awaitable[None]:
        return self.tree(TreeActor.record, event)

    def notice(self, text: str) -> Awaitable[None]:
        return self.record(e.Notice(text=self.redact(text)))

    async def keep_if_best(self, node: e.Node, is_best: bool, receipt: Receipt) -> None:
        """A new best goes to best/, with the files that it trained. Any other node's are discarded."""
        stage = best.new_stage(self.folder) if is_best else None
        await self.executor.collect(receipt, stage)
        if stage:
            await in_thread(self.publisher.publish_node, node, stage)
            await self.tree(TreeActor.refresh)

    def seed(self, expansion: int) -> int:
        """Far enough from the next expansion's for each try at a request to have its own."""
        return self.settings.seed * 1_000_003 + expansion * 101
