"""Merge: bring what a second node has gained into the first."""

from dataclasses import dataclass, field

from mars_ray.operators import improve
from mars_ray.operators.context import Parent
from mars_ray.operators.improve import Improve
from mars_ray.operators.protocol import Change, Tools
from mars_ray.solution.files import Files, diff


@dataclass(frozen=True, kw_only=True)
class Merge(Improve):
    """Reply: as to Improve."""

    role = "merge"
    partner: Parent
    # The node at which the two parted; none for two drafts' branches.
    common: Files = field(default_factory=dict)
    gains: str = ""  # the diff from that to the partner


async def propose(tools: Tools) -> Change:
    brief = tools.brief
    first, partner = brief.parents
    gains = diff(brief.common, partner.files) if brief.common else ""
    request = Merge(**vars(improve.request(tools)), partner=partner, common=brief.common, gains=gains)
    return await tools.edit(request, first.files, brief.lessons)
