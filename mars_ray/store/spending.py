"""The account of model calls, rebuilt from the journal."""

from collections import defaultdict
from dataclasses import dataclass

from mars_ray.llm.tariff import Cost
from mars_ray.store.events import CallEnded, CallStarted


@dataclass
class RoleUsage:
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
        self.by_role: dict[str, RoleUsage] = defaultdict(RoleUsage)
        # Started, with no answer on record. The provider may have billed them, so their estimates count.
        self.unanswered: dict[str, CallStarted] = {}
        self.unpriced_tokens = 0
        self.answering: set[str] = set()  # the models that have given a usable reply
        self._unexecuted: dict[int, float] = defaultdict(float)

    @property
    def unanswered_usd(self) -> float:
        return sum(call.usd for call in self.unanswered.values())

    @property
    def usd(self) -> float:
        return sum(usage.usd for usage in self.by_role.values()) + self.unanswered_usd

    @property
    def cost(self) -> Cost:
        """What counts against the budgets."""
        return Cost(self.usd, self.unpriced_tokens + sum(call.tokens for call in self.unanswered.values()))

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
            self._unexecuted[call.expansion] += end.usd - call.usd
        if end.outcome == "cut_off":
            usage.faults += 1
            self.unanswered[call.key] = call.model_copy(update={"usd": end.usd, "tokens": end.tokens})
            return
        usage.input_tokens += end.input_tokens
        usage.cached_tokens += end.cached_tokens
        usage.output_tokens += end.output_tokens
        usage.usd += end.usd
        self.unpriced_tokens += end.tokens
        if end.outcome == "fault":
            usage.faults += 1
            return
        usage.calls += 1
        usage.rejected += end.outcome == "rejected"
        usage.characters += call.characters
        usage.stable_characters += call.stable_characters
        if end.outcome == "accepted":
            self.answering.add(call.model)

    def executed(self, expansion: int) -> None:
        self._unexecuted.pop(expansion, None)
