"""One role per request: its prompt, and how its reply is read."""
