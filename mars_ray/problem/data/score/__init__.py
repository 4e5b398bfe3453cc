"""Stage 6: reading, scoring, comparing and blending predictions. Start at submission.py."""
