"""The run folder: the journal, the state that it replays to, git and the tables."""
