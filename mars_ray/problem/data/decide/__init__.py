"""Stage 3: the metric and the kind of split. Start at guess.py."""
