"""Whole numbers that may be codes, such as 007, whose spelling a spreadsheet or a data frame changes."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.problem.data.read.cells import all_match, present

Spelling = tuple[int, str]  # the width that zeros pad to, or 0; and the ending, ".0" or ""
WHOLE = r"^0*(\d+)(?:\.0*)?$"


def spelling_of(cells: pa.Array) -> Spelling | None:
    """Return how a column of whole numbers is written. None if it holds anything else, or has no one spelling."""
    cells = present(cells)
    for ending in "", ".0":
        if len(cells) and all_match(cells, rf"^\d+{re.escape(ending)}$"):
            if not pc.match_substring_regex(cells, r"^0\d").true_count:
                return 0, ending
            length, *others = pc.unique(pc.utf8_length(cells)).to_pylist()
            return None if others else (length - len(ending), ending)
    return None


def spelled(cells: pa.Array, spelling: Spelling) -> pa.Array:
    """Return the cells with their whole numbers in this spelling: `01` for 1, or `3` for 3.0."""
    width, ending = spelling
    digits = pc.utf8_lpad(pc.replace_substring_regex(cells, WHOLE, r"\1"), width, "0")
    written = pc.binary_join_element_wise(digits, ending, "")
    return pc.if_else(pc.match_substring_regex(cells, WHOLE), written, cells)
