"""The search on Ray: actors, tasks, slots and the deadline."""
