"""Numbers and outside text, as every view shows them."""

import json
import math
import re

from rich.text import Text

# Control characters, and the marks that reverse the direction of what follows.
INVISIBLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def inert(text: str) -> str:
    """Strip escape codes and control characters, so that a text can do nothing to a terminal."""
    return INVISIBLE.sub("", COLOUR.sub("", text))


def one_line(text: str, width: int | None = None) -> str:
    line = " ".join(inert(text).split())
    return line if width is None or len(line) <= width else line[: width - 1].rstrip() + "…"


def cell(text: str, style: str = "") -> Text:
    """Return a one-line table cell. It is a Text, since Rich would read markup in a plain string."""
    return Text(one_line(text, 400), style, no_wrap=True, overflow="ellipsis")


def score(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:.5g}"


def rounded(value: float, interval: tuple[float, float] | None) -> str:
    """Write a number to as many digits as its interval makes meaningful."""
    if not interval:
        return score(value)
    if (half := (interval[1] - interval[0]) / 2) <= 1e-7 * abs(value):  # an exact score
        return f"{value:,.10g}"
    places = -math.floor(math.log10(half / 2))
    return f"{round(value, places) + 0.0:,.{max(places, 0)}f}" if -12 < places < 9 else score(value)


def span(interval: tuple[float, float]) -> str:
    return " to ".join(rounded(end, interval) for end in interval)


def change(value: float) -> str:
    return f"{value:+,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:+.3g}"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        hours, minutes = divmod(minutes, 60)
        return f"{hours}h {minutes:02}m" if minutes else f"{hours}h"
    return f"{rest}s" if not minutes else f"{minutes}m {rest:02}s" if rest else f"{minutes}m"


def money(usd: float) -> str:
    return "<$0.01" if 0 < usd < 0.005 else f"${usd:,.2f}"


def amount(number: float) -> str:
    return f"{number / 1e6:,.1f}M" if number >= 1e6 else f"{number:,.0f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def cost(usd: float, unpriced_tokens: float) -> str:
    """Write a cost in dollars, plus any tokens whose price is unknown."""
    if not unpriced_tokens:
        return money(usd)
    unpriced = f"{amount(unpriced_tokens)} unpriced tokens"
    return f"{money(usd)} + {unpriced}" if usd else unpriced


def direction(higher_is_better: bool | None) -> str:
    return "higher is better" if higher_is_better else "lower is better"


def setting(value: object) -> str:
    """Write a value as it would be typed on the command line."""
    if isinstance(value, float):
        return f"{value:.12g}"
    return value if isinstance(value, str) else json.dumps(value)
