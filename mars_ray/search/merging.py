"""Choosing a merge's second parent: a leading node that has something that the first lacks."""

from mars_ray.search.tree import Tree, Vertex

BEST, BRANCHES = 8, 3  # the candidates: the best nodes, and the best branches' best


def partner_for(tree: Tree, first: Vertex) -> Vertex | None:
    """Return the best node whose gains or errors differ from this one's, and that has not been merged into its line."""
    signed = tree.reward.signed
    merged = {step for vertex in first.path() for other in vertex.partners for step in other.path()}
    for other in (*tree.ranking[:BEST], *tree.branch_ranking[:BRANCHES]):
        common = first.common_ancestor(other)
        if other in merged or common in (first, other) or first in other.partners:
            continue
        # Another draft's branch errs differently. Within a branch, it must have gained since they parted.
        if signed(other.score) > (tree.reward.floor if common is tree.root else signed(common.score)):
            return other
    return None
