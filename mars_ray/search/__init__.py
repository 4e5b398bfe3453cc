"""The tree, its reward and the scheduling rule. Pure: no I/O and no clock."""
