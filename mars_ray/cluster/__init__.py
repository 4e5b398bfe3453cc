"""The backend on Ray, and the only importer of it: its start, its machines, the actors and the tasks."""
