"""The user's own repository."""
