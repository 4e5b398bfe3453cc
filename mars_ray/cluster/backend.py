"""The backend of a real run."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from mars_ray.cluster.actors import ActorModel, OrderedActor
from mars_ray.cluster.connection import connected
from mars_ray.cluster.runner import RayRunner
from mars_ray.execution.workspace import Workspace
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.settings import LlmSettings
from mars_ray.store.storage import Storage


class OnRay:
    def connected(self, workspace: Workspace) -> AbstractContextManager[object]:
        return connected(workspace.settings.resources, workspace.run)

    def tree(
        self, open_storage: Callable[[], Storage], clock: Callable[[], float]
    ) -> OrderedActor[TreeActor]:
        return OrderedActor(TreeActor, open_storage, clock)

    def model(self, settings: LlmSettings) -> ActorModel:
        return ActorModel(settings)

    def runner(self, workspace: Workspace) -> RayRunner:
        return RayRunner(workspace)
