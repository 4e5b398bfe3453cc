"""One spelling for each class of a target."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.task.read.cells import texts
from mars_ray.task.reproduce import canonical

MAX_RESPELLED = 50


def one_spelling(labels: pa.Array) -> pa.Array:
    """Among a few classes, `Yes` and `yes` are one, as are 1 and 1.0. Single letters keep their case."""
    if pc.count_distinct(labels[:1000]).as_py() > MAX_RESPELLED:
        return labels
    encoded = labels.dictionary_encode()
    if len(names := encoded.dictionary.to_pylist()) > MAX_RESPELLED:
        return labels
    keys = [unicodedata.normalize("NFC", canonical(n) if len(n) > 1 else n) for n in names]
    # 01 and 1, or 1.1 and 1.10, may be different codes.
    keys = [
        n if re.fullmatch(r"0\d+|\d+\.\d*[1-9]0*", n) else key for n, key in zip(names, keys, strict=True)
    ]
    commonest = {
        keys[i]: names[i] for i in np.argsort(np.bincount(encoded.indices.to_numpy()), kind="stable")
    }
    return texts(commonest[key] for key in keys).take(encoded.indices)
