"""A search in virtual time: the real tree and scheduling rule, with made-up solutions."""
