"""File sets and the edits that change them. Pure: no I/O and no clock."""
