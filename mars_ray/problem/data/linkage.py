"""Record linkage: finding the rows of an old table in a new export, which may have been edited."""

from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.problem.data.read.cells import Array, codes, is_missing, numbers, positions, random_keys, texts

# The most false matches to expect for a new row, when comparing all columns, all but one, or a few.
BY_ALL, BY_MOST, BY_FEW = 0.5, 0.05, 0.005
MOST_DECIMALS = 9


def spelled_alike(new: pa.Array, old: pa.Array) -> tuple[Array, Array]:
    """Number the cells of two columns, so that those which differ only in case, spacing or rounding are equal."""
    encoded = [cells.fill_null("").dictionary_encode() for cells in (new, old)]
    words = [pc.utf8_trim_whitespace(each.dictionary) for each in encoded]
    decimals, plain = min(_decimals(numbers(each)) for each in words), []
    for own, each in zip(words, encoded, strict=True):
        values = np.round(numbers(own), decimals) + 0.0
        written = pc.if_else(values == np.round(values), texts(values), texts(values.astype(np.float32)))
        written = pc.if_else(np.isfinite(values), written, pc.utf8_lower(own))
        plain.append(pc.if_else(is_missing(own), "", written).take(each.indices))
    both = codes(pa.concat_arrays(plain))
    return both[: len(new)], both[len(new) :]


def _decimals(values: Array) -> int:
    values = values[np.isfinite(values)][:10_000]
    exact = (n for n in range(MOST_DECIMALS) if np.allclose(np.round(values, n), values, 1e-12, 0))
    return next(exact, MOST_DECIMALS)


def recognised(new: Mapping[str, pa.Array], old: Mapping[str, pa.Array], id_column: str) -> Array:
    """Mark the new rows that are old ones, by their ids or by their cells. Where neither can tell, mark all."""
    if id_column not in old or len(common := [name for name in new if name in old]) < 2:
        return np.ones(len(new[id_column]), bool)
    columns = {name: spelled_alike(new[name], old[name]) for name in common}
    twins = positions(*map(pa.array, columns.pop(id_column)))
    has_twin, chances = twins >= 0, {name: _collision_chance(theirs) for name, (_, theirs) in columns.items()}

    def follows_id(name: str) -> bool:
        ours, theirs = columns[name]
        agree = ours[has_twin] == theirs[twins[has_twin]]
        return bool(chances[name] < 0.9 and agree.mean() > (1 + chances[name]) / 2)

    are_ids_kept = bool(has_twin.any()) and any(map(follows_id, columns))
    hashes = {
        name: random_keys(len(twins) + len(own[1]), seed)[np.concatenate(own)]
        for seed, (name, own) in enumerate(columns.items())
    }
    keys = list(_identifying_keys(hashes, chances, len(twins)))
    if not keys:
        return has_twin if are_ids_kept else np.full(len(twins), has_twin.any())
    matches = [np.isin(key[: len(twins)], key[len(twins) :]) for key in keys]
    return np.asarray(np.any(matches, 0) | (has_twin & are_ids_kept))


def _identifying_keys(
    hashes: Mapping[str, Array], chances: Mapping[str, float], new_rows: int
) -> Iterator[Array]:
    """Yield hashes of sets of columns in which two rows hardly ever agree by chance, for the new rows and the old.

    The sets overlap little, so that an edit of some columns leaves another set whole.
    """
    whole: Array = reduce(np.add, hashes.values())
    old_rows, copies = len(whole) - new_rows, _collision_chance(whole[new_rows:])

    def identifies(names: list[str], key: Array, limit: float) -> bool:
        """Whether chance matches are rare. The joint rate is measured too, since columns may be correlated."""
        is_rare = old_rows * np.prod([chances[name] for name in names]) < limit
        return bool(is_rare and old_rows * (_collision_chance(key[new_rows:]) - copies) < limit)

    if not identifies(list(hashes), whole, BY_ALL):
        return
    yield whole
    names, key, found = list[str](), np.zeros_like(whole), 0
    for name in sorted(hashes, key=chances.__getitem__):
        names, key = [*names, name], key + hashes[name]
        if identifies(names, key, BY_FEW):
            yield key
            names, key, found = [], np.zeros_like(whole), found + 1
    for name in hashes if found < 3 else ():
        if identifies([other for other in hashes if other != name], whole - hashes[name], BY_MOST):
            yield whole - hashes[name]


def _collision_chance(cells: Array) -> float:
    """Return the chance that two different rows have the same cell."""
    counts = np.unique(cells, return_counts=True)[1].astype(float)
    return float((counts * (counts - 1)).sum() / max(1, len(cells) * (len(cells) - 1)))
