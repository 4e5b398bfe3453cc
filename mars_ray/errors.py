"""Errors that reach the user as one message, with no traceback."""


class InputError(Exception):
    """The data, a setting or the machine cannot be used as given. The exit status is 2."""
