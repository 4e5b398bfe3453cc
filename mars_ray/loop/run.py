"""What the parts of the loop share during one run."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from mars_ray.loop.asking import Asker
from mars_ray.loop.backend import TreeHandle
from mars_ray.loop.executor import Executor
from mars_ray.loop.hints import Hints
from mars_ray.loop.provisions import Provisions
from mars_ray.loop.publishing import Publisher
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.operators.context import Context
from mars_ray.operators.protocol import Operator, load_operator
from mars_ray.problem.protocol import Problem
from mars_ray.redaction import Redactor
from mars_ray.settings import Settings
from mars_ray.store import events as e
from mars_ray.store.folder import RunFolder
from mars_ray.threads import Blocking, in_thread


@dataclass(frozen=True)
class Run:
    settings: Settings
    folder: RunFolder
    problem: Problem
    context: Context
    tree: TreeHandle
    asker: Asker
    executor: Executor
    provisions: Provisions
    publisher: Publisher
    redact: Redactor
    hints: Hints
    operator: Callable[[str], Operator] = load_operator
    blocking: Blocking = in_thread

    def record(self, event: e.AnyEvent) -> Awaitable[None]:
        return self.tree(TreeActor.record, event)

    def notice(self, text: str) -> Awaitable[None]:
        return self.record(e.Notice(text=self.redact(text)))
