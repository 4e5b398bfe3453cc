"""Stage 1: the user's files, and each table as cells of text."""
