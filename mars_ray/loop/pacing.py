"""Two brakes on starting expansions: money that would not finish them, and a model that keeps failing."""

import math
from collections import Counter, defaultdict, deque
from statistics import fmean

from mars_ray.errors import NoReply, Stop
from mars_ray.llm.tariff import Cost
from mars_ray.loop.calls import LONGEST_PAUSE, Caller
from mars_ray.loop.control import now

FIRST_GUESS = 8, 8000  # calls, and tokens in each one's prompt, for an operator that has not been measured
MARGIN = 2  # on measured costs, for chance and for the repairs and lessons that follow
STREAK = 12  # expansions in a row that fail before the search reacts, or two for each slot if that is more
LONGEST_OUTAGE = 3600  # seconds for which a model that has worked may give nothing usable


class Commitments:
    """The money that code now being written is expected to take.

    Calls are paid for one by one, so without this many drafts would each get half of what they need.
    """

    def __init__(self, caller: Caller, model: str) -> None:
        self._caller, self._model = caller, model
        self._writing: dict[int, str] = {}  # expansion -> operator
        self._shares: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=16))  # recent, by operator

    def has_room(self) -> bool:
        """Whether another expansion may start. With none in flight one always may, and the budget limits its calls."""
        counts = Counter(self._writing.values())
        expected = {operator: self._expected(operator) for operator in counts}
        committed = sum(count * expected[operator] for operator, count in counts.items())
        return not committed or committed + max(expected.values()) <= self._caller.budget.share_left

    def open(self, expansion: int, operator: str) -> None:
        self._writing[expansion] = operator

    def close(self, expansion: int, written: bool) -> None:
        operator, cost = self._writing.pop(expansion, None), self._caller.spent.pop(expansion, Cost())
        if operator and written:
            self._shares[operator].append(self._caller.budget.share(cost))

    def _expected(self, operator: str) -> float:
        """Return the share of the budget to keep for one use of an operator: at first, the most it can take."""
        if shares := self._shares[operator]:
            return MARGIN * fmean(shares)
        budget, tariff, (calls, prompt) = self._caller.budget, self._caller.tariffs[self._model], FIRST_GUESS
        return calls * budget.share(tariff.cost(prompt, budget.longest_allowed(tariff)))


class Streaks:
    """Counts expansions that fail in a row. A failing model is waited out; code that keeps failing ends the search."""

    def __init__(self) -> None:
        self._unwritten: list[NoReply] = []  # since the model last wrote a solution
        self._failed: list[str] = []  # since the last valid node
        self._began = 0.0
        self._pauses = 0
        self.not_before = -math.inf  # when the next expansion may start

    def written(self) -> None:
        self._unwritten.clear()
        self._pauses, self.not_before = 0, -math.inf

    def valid(self) -> None:
        self._failed.clear()

    def started_one(self) -> None:
        """Note that an expansion has started while backing off. Each one doubles the pause before the next."""
        self.not_before = now() + min(LONGEST_PAUSE, 2 ** min(self._pauses, 10))
        self._pauses += 1

    def failed(self, reason: str, slots: int) -> Stop | None:
        """Count code that never worked. Returns why the search should end, if it should."""
        self._failed.append(reason)
        if len(self._failed) < max(STREAK, 2 * slots):
            return None
        return Stop("useless", _diagnosis(self._failed))

    def unwritten(self, error: NoReply, slots: int, has_answer: bool) -> Stop | None:
        """Count an expansion that got no usable reply. Returns why the search should end, if it should."""
        self._began = self._began if self._unwritten else now()
        self._unwritten.append(error)
        if len(self._unwritten) < max(STREAK, 2 * slots):
            return None
        has_worked = has_answer or any(each.outage for each in self._unwritten)
        if has_worked and now() - self._began < LONGEST_OUTAGE:
            if not self._pauses:
                self._pauses, self.not_before = 1, now() + 1
            return None
        return Stop("model" if error.outage else "useless", _diagnosis(list(map(str, self._unwritten))))

    @property
    def is_waiting(self) -> bool:
        return bool(self._pauses)


def _diagnosis(reasons: list[str]) -> str:
    counts = Counter(reason.split("\n")[0][:300] for reason in reasons)
    commonest = " ".join(f"({count}) {text}" for text, count in counts.most_common(3))
    return f"{len(reasons)} expansions in a row gave no valid node. {commonest}"
