"""Stage 1: the user's files, and each table as clean cells of text."""
