"""The script route, for data in no built-in layout. Start at prepare.py; prompts/splitter.j2 has the contract.

The model's layout.py lists the labelled units, and the engine partitions them (units.py). The script then lays out
each subset that it is asked for (parts.py), the engine checks those (checks.py), and saves them as a task (task.py).
"""
