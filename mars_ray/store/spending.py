"""The account of model calls, rebuilt from the journal."""

from collections import defaultdict
from dataclasses import dataclass

from mars_ray.settings import Role
from mars_ray.store.events import CallEnded, CallStarted


@dataclass
class Usage:
    calls: int = 0  # answered ones
    rejected: int = 0  # of those, replies that could not be used
    faults: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    characters: int = 0
    stable_characters: int = 0


class Spending:
    def __init__(self) -> None:
        self.by_role: dict[Role, Usage] = defaultdict(Usage)
        # Started, with no answer on record. The provider may have billed them, so their estimates count.
        self.unanswered: dict[str, CallStarted] = {}
        self.unpriced_tokens = 0
        self._unexecuted: dict[int, float] = defaultdict(float)

    @property
    def unanswered_usd(self) -> float:
        return sum(call.usd for call in self.unanswered.values())

    @property
    def usd(self) -> float:
        return sum(usage.usd for usage in self.by_role.values()) + self.unanswered_usd

    @property
    def unexecuted_usd(self) -> float:
        """Spent on code that has not run."""
        return sum(self._unexecuted.values())

    def start(self, call: CallStarted) -> None:
        self.unanswered[call.key] = call
        if call.expansion is not None:
            self._unexecuted[call.expansion] += call.usd

    def end(self, end: CallEnded) -> None:
        call = self.unanswered.pop(end.call)
        usage = self.by_role[call.role]
        if call.expansion is not None:
            self._unexecuted[call.expansion] += (end.usd or 0) - call.usd
        if end.outcome == "fault":
            usage.faults += 1
            return
        usage.calls += 1
        usage.rejected += end.outcome == "rejected"
        usage.input_tokens += end.input_tokens
        usage.cached_tokens += end.cached_tokens
        usage.output_tokens += end.output_tokens
        usage.usd += end.usd or 0
        usage.characters += call.characters
        usage.stable_characters += call.stable_characters
        if end.usd is None:
            self.unpriced_tokens += end.input_tokens + end.output_tokens

    def executed(self, expansion: int) -> None:
        self._unexecuted.pop(expansion, None)
