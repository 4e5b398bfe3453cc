"""Stage 5: the input/ folders that solutions see. Start at view.py."""
