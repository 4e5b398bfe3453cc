"""What a model learnt of its tables' columns, so that new rows can be read alike."""

from contextlib import suppress

import numpy as np
import pyarrow.compute as pc

from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.deploy.bundle import TableBundle
from mars_ray.problem.data.read.cells import numbers, positions, present
from mars_ray.problem.data.read.dates import looks_like_dates, readings
from mars_ray.problem.data.saved import Manifest

MAX_CATEGORIES = 200


def table_bundle(dataset: Dataset, manifest: Manifest, encoding: str) -> TableBundle:
    layout = manifest.facts.layout
    schema, train = dataset.schema, dataset.train
    ids = {schema.id_column, *schema.keys, *schema.references}
    ids |= {column for side in schema.sides.values() for column in side.references}
    numeric, dates, categories = [], dict[str, str](), dict[str, list[str]]()
    for table, columns in [
        (train, [schema.id_column, *schema.features]),
        *((t, t.columns) for t in dataset.sides.values()),
    ]:
        for name in (name for name in columns if name in table.fields):
            cells = present(table.head[name])
            if len(cells) and np.isfinite(numbers(cells)).mean() > 0.9:
                numeric += [name] * (name not in ids)
            elif looks_like_dates(cells):
                with suppress(ValueError):  # with two readings or a time zone, new dates stay as they are
                    ((_, form),) = readings(pc.unique(present(table.sample[name]))[:5000].to_pylist(), name)
                    dates |= {} if "%z" in form.lower() else {name: form}
            elif name not in ids and pc.count_distinct(cells).as_py() <= min(MAX_CATEGORIES, len(cells) / 2):
                known = table.distinct(name)[: 5 * MAX_CATEGORIES].to_pylist()
                categories[name] = sorted({*known, *categories.get(name, ())})
    if layout and layout.series and layout.series.time_format and layout.series.time in dates:
        dates[layout.series.time] = layout.series.time_format
    return TableBundle(
        columns=schema.model_copy(update={"folders": []}),
        form=manifest.form,
        constant=manifest.sample,
        encoding=encoding,
        has_ids=schema.id_column in train.fields
        and (schema.id_column in schema.keys or not schema.keys or bool(schema.references)),
        files={name: name if name in train.fields else schema.id_column for name in dataset.paths},
        sides={name: table.columns for name, table in dataset.sides.items()},
        numbers=numeric,
        dates=dates,
        categories=categories,
        coverage={
            name: float(
                (
                    positions(dataset.ids.take(dataset.labelled), dataset.sides[name].column(side.owner)) >= 0
                ).mean()
            )
            for name, side in schema.sides.items()
            if side.owner
        },
    )
