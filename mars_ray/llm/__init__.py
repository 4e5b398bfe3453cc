"""Calling a model, and paying for it. Nothing here knows of tasks or trees."""
