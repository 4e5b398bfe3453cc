"""A search in virtual time: the real loop, with made-up solutions."""
