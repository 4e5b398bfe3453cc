"""The tree, its reward, the scheduling rule and the policy. Pure: no I/O and no clock."""
