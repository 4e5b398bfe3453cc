"""What a model learnt of its tables' columns, so that new rows can be read alike."""

from collections import defaultdict
from contextlib import suppress

import numpy as np
import pyarrow.compute as pc

from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.deploy.bundle import TableBundle
from mars_ray.problem.data.read.cells import numbers, positions, present
from mars_ray.problem.data.read.codes import spelling_of
from mars_ray.problem.data.read.dates import looks_like_dates, readings
from mars_ray.problem.data.saved import Manifest
from mars_ray.problem.data.views.order import RowOrder

MAX_CATEGORIES = 200


def table_bundle(dataset: Dataset, manifest: Manifest, encoding: str, order: RowOrder) -> TableBundle:
    layout = manifest.facts.layout
    schema, train = dataset.schema, dataset.train
    row_ids = {schema.id_column, *schema.references}
    row_ids |= {column for side in schema.sides.values() for column in side.references}
    ids, spellings = {*row_ids, *schema.keys}, defaultdict(set)
    numeric, dates, categories = [], dict[str, str](), dict[str, list[str]]()
    tables = [(train, [schema.id_column, *schema.features])]
    tables += [(side, side.columns) for side in dataset.sides.values()]
    for table, columns in tables:
        for name in (name for name in columns if name in table.fields):
            cells = present(table.head[name])
            if len(cells) and np.isfinite(numbers(cells)).mean() > 0.9:
                if name not in ids:
                    numeric.append(name)
                if name not in row_ids:
                    spellings[name].add(spelling_of(table.sample[name]))
            elif looks_like_dates(cells):
                with suppress(ValueError):  # with two readings or a time zone, new dates stay as they are
                    ((_, form),) = readings(pc.unique(present(table.sample[name]))[:5000].to_pylist(), name)
                    if "%z" not in form.lower():
                        dates[name] = form
            elif name not in ids and pc.count_distinct(cells).as_py() <= min(MAX_CATEGORIES, len(cells) / 2):
                known = table.distinct(name)[: 5 * MAX_CATEGORIES].to_pylist()
                categories[name] = sorted({*known, *categories.get(name, ())})
    if layout and layout.series and layout.series.time_format and layout.series.time in dates:
        dates[layout.series.time] = layout.series.time_format
    # A name that two tables write in different ways has no one spelling.
    codes = {name: one for name, (one, *others) in spellings.items() if one and not others}
    known_ahead = {schema.id_column, *schema.keys, *schema.features}
    needs_id = schema.id_column in schema.keys or not schema.keys or bool(schema.references)
    return TableBundle(
        columns=schema.model_copy(update={"folders": []}),
        form=manifest.form,
        constant=manifest.sample,
        encoding=encoding,
        has_ids=needs_id and schema.id_column in train.fields,
        files={name: name if name in train.fields else schema.id_column for name in dataset.paths},
        sides={name: table.columns for name, table in dataset.sides.items()},
        numbers=numeric,
        codes=codes,
        order=order if order.time in (None, *known_ahead) else RowOrder(),
        dates=dates,
        categories=categories,
        coverage={name: _coverage(dataset, name, s.owner) for name, s in schema.sides.items() if s.owner},
    )


def _coverage(dataset: Dataset, side: str, owner: str) -> float:
    """Return the share of the labelled rows that have an entry in a side table."""
    found = positions(dataset.ids.take(dataset.labelled), dataset.sides[side].column(owner))
    return float((found >= 0).mean())
