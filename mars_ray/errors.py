"""The errors that cross layers: bad input, the end of a run, and work that is given up."""

from typing import Literal

StopReason = Literal[
    "time", "nodes", "usd", "tokens", "finished", "signal", "model", "useless", "disk", "input", "error"
]
CUT_SHORT = ("signal", "disk")  # the reasons that skip the ending


class InputError(Exception):
    """The data, a setting or the machine cannot be used as given. The user sees one message, and status 2."""


class UnknownLayout(InputError):
    """The data may be fine, but no built-in layout fits it, so it takes a script."""


class Stop(Exception):
    """The search cannot go on."""

    def __init__(self, reason: StopReason, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


class NoMoreCalls(Stop):
    """A model cannot be paid for, or will not answer again. Code that is already written still runs."""


class GaveUp(Exception):
    """One piece of work cannot be done. The run goes on without it."""


class NoReply(GaveUp):
    """The model gave no usable reply to one request. `outage` blames its provider, not what it wrote."""

    def __init__(self, reason: str, outage: bool) -> None:
        super().__init__(reason)
        self.outage = outage


class ScriptRejected(Exception):
    """A script that the model wrote for a layout or a metric cannot be used. The message is for that model."""
