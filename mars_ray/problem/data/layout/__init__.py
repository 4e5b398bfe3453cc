"""Stage 2: recognising the layout. Start at discover.py."""
