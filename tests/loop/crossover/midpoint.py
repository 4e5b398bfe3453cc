"""An operator from outside the engine: a solution between two parents."""

from collections.abc import Sequence
from dataclasses import dataclass

from mars_ray.operators.context import Authoring, Parent


@dataclass(frozen=True)
class Cross(Authoring):
    role = "midpoint"
    parents: Sequence[Parent]


async def propose(tools):
    parents = tools.brief.parents
    return await tools.edit(Cross(tools.context, parents, seed=tools.seed), parents[0].files)
