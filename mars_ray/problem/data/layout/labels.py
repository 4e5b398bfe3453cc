"""One spelling for each class of a target."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.problem.data.read.cells import texts
from mars_ray.problem.data.reproduce import canonical

MAX_RESPELLED = 50


def class_key(name: str) -> str:
    """The key that spellings of one class share, such as `Yes` and `yes`, or 1 and 1.0."""
    if re.fullmatch(r"0\d+|\d+\.\d*[1-9]0*", name):  # 01 and 1, or 1.1 and 1.10, may be different codes
        return name
    return unicodedata.normalize("NFC", canonical(name) if len(name) > 1 else name)  # A and a may differ


def one_spelling(labels: pa.Array) -> pa.Array:
    """Among a few classes, each takes its commonest spelling."""
    if pc.count_distinct(labels[:1000]).as_py() > MAX_RESPELLED:
        return labels
    encoded = labels.dictionary_encode()
    if len(names := encoded.dictionary.to_pylist()) > MAX_RESPELLED:
        return labels
    keys = list(map(class_key, names))
    commonest = {
        keys[i]: names[i] for i in np.argsort(np.bincount(encoded.indices.to_numpy()), kind="stable")
    }
    return texts(commonest[key] for key in keys).take(encoded.indices)
