"""What a provider's error means for the caller.

litellm's classes are too coarse (exhausted credit is a RateLimitError or a BadRequestError), so the
wording counts as well as the status.
"""

import contextlib
import re
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from mars_ray.llm.completion import Completion
from mars_ray.llm.model import Fault

# Not "exceeded your current quota": Gemini says that of its per-minute limits too.
EXHAUSTED = re.compile(
    r"insufficient[_ ](quota|balance|credits)|credit balance is too low|credits are depleted"
    r"|credit_balance_exhausted|billing_hard_limit|spend(ing)?[_ ](cap|limit)|key limit exceeded"
    r"|\blimit: 0(?!\.?\d)",
    re.IGNORECASE,
)
USAGE_LIMIT = re.compile(r"usage_limit_(exceeded|reached)|API usage limits", re.IGNORECASE)
LOCKED_OUT = re.compile(
    r"API[_ ]key[_ ](not valid|invalid|expired|was reported as leaked)|(invalid|incorrect)[_ ]API[_ ]key"
    r"|security token included in the request is (invalid|expired)"
    r"|account_deactivated|access_terminated|consumer_suspended"
    r"|(account|organization|project) (has been|is|was) (suspended|disabled|deactivated)",
    re.IGNORECASE,
)
TOO_LONG = re.compile(
    r"context[_ ](length|size|window|limit)|maximum model length|max_model_len|prompt is too long"
    r"|exceeds the maximum number of tokens|request[_ ]too[_ ]large",
    re.IGNORECASE,
)
REFUSED = re.compile(
    r"content[_ ](management |filtering )?(policy|filter)|invalid_prompt|bio_policy"
    r"|usage polic|safety system|moderation",
    re.IGNORECASE,
)
# litellm turns a damaged reply into a bad request or a server's error.
GARBLED = re.compile(
    r"Error converting to valid response block|Unable to get json response|and returned no output"
)
# What litellm adds to an error: after its cause, in words that would mislead, and before it.
APPENDIX = re.compile(r"Traceback \(most|Received [Cc]hunk")
WRAPPERS = re.compile(r"(litellm\.\w+|APIConnectionError): |\w+Exception - ")
NO_STREAMING = re.compile(r"\bstream|include_usage", re.IGNORECASE)
# llama.cpp, when calls that each fit have together filled the window that they share.
CROWDED = "Context size has been exceeded"
# The classes of httpx's and aiohttp's errors, from before a request is sent and from after.
NOT_CONNECTED = {"ConnectError", "ConnectTimeout", "ProxyError", "ClientConnectorError"}
DISCONNECTED = {"RequestError", "ClientError"}
NUMBER = r"\d+(?:\.\d+)?"


def refuses_streaming(error: Exception, provider: str) -> bool:
    """Return whether a request may have been rejected only because it asked for a stream."""
    status = _status(error)
    if provider == "gemini" and status in (404, 405):  # it streams at a path that a proxy may lack
        return True
    return status in (400, 403, 422, 501) and bool(NO_STREAMING.search(str(error)))


def classify(error: Exception, completion: Completion, message: str) -> Fault:
    """Turn litellm's error into a Fault. `message` is the error's text with keys removed."""
    classes = {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}
    status = _status(error)
    message = APPENDIX.split(message)[0]
    short = " ".join(WRAPPERS.sub("", message).split())[:1000]
    text = " ".join([message, *(str(getattr(cause, "body", None) or "") for cause in _causes(error))])
    if completion.opened:
        return _late_fault(text, completion.characters > 0, short)
    if classes & NOT_CONNECTED:
        return Fault("unreachable", short)
    if (classes & DISCONNECTED and status < 400) or 200 <= status < 300 or GARBLED.search(message):
        return Fault("transient", short, maybe_billed=True)
    headers = getattr(error, "litellm_response_headers", None) or {}
    wait = _retry_after(status, headers, text)
    if status == 402 and "in_flight_budget_exhausted" in text:
        return Fault("transient", short, wait)
    if status < 500 and USAGE_LIMIT.search(text):
        return Fault("fatal" if wait is None else "transient", short, wait)
    if status in (401, 402) or (status < 500 and (EXHAUSTED.search(text) or LOCKED_OUT.search(text))):
        return Fault("fatal", short)
    if status == 500 and CROWDED in message:
        return Fault("transient", short)
    if status == 413 or "ContextWindowExceededError" in classes or TOO_LONG.search(text):
        return Fault("too_long", short)
    if "ContentPolicyViolationError" in classes or (status in (400, 403) and REFUSED.search(text)):
        return Fault("refused", short)
    if status in (408, 409, 424, 425, 429, 499) or (status >= 500 and status != 501):
        return Fault("transient", short, wait, maybe_billed=status in (408, 504, 524))
    return Fault("unknown", short)


def _late_fault(text: str, begun: bool, short: str) -> Fault:
    """Classify an error that follows a status of 200. Some servers send that before they look at the request."""
    if REFUSED.search(text):
        return Fault("refused", short, maybe_billed=begun)
    if not begun and (EXHAUSTED.search(text) or LOCKED_OUT.search(text)):
        return Fault("fatal", short)
    if not begun and TOO_LONG.search(text) and CROWDED not in text:
        return Fault("too_long", short)
    return Fault("transient", short, _retry_after(200, {}, text), maybe_billed=True)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _status(error: Exception) -> int:
    """Return the HTTP status behind litellm's error, or 0. It makes up a 500 for errors that had none."""
    for cause in _causes(error):
        if any(kind.__name__ == "HTTPStatusError" for kind in type(cause).__mro__):
            return int(cause.response.status_code)  # type: ignore[attr-defined]
    status = getattr(error, "status_code", 0)
    return status if isinstance(status, int) and status < 500 else 0


def _retry_after(status: int, headers: Mapping[str, str], text: str) -> float | None:
    """Return the seconds to wait, from whichever header or wording the provider uses."""
    header = headers.get("retry-after", "").strip()
    if delay := re.fullmatch(f"({NUMBER})", header) or re.search(rf"retryDelay\W+({NUMBER})s", text):
        return float(delay[1])
    with contextlib.suppress(ValueError):
        return _until(parsedate_to_datetime(header))
    if day := re.search(r"regain access on (\d{4}-\d\d-\d\d) at (\d\d:\d\d) UTC", text):
        with contextlib.suppress(ValueError):
            return _until(datetime.fromisoformat(f"{day[1]}T{day[2]}"))
    if span := re.search(rf"try again in ((?:{NUMBER}(?:ms|[hms]))+)", text):
        units = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
        return sum(float(n) * units[unit] for n, unit in re.findall(f"({NUMBER})(ms|[hms])", span[1]))
    # OpenRouter gives this header in the body. Servers also send it with errors that are not about a limit.
    named = f"{text} x-ratelimit-reset: {headers.get('x-ratelimit-reset')}"
    if status == 429 and (reset := re.search(rf"(?:x-ratelimit-reset|resets_at)\W+({NUMBER})", named, re.I)):
        value = float(reset[1])
        if value <= 1e9:  # seconds from now
            return value
        moment = value / 1000 if value > 1e12 else value  # milliseconds or seconds since 1970
        return max(0.0, moment - time.time())
    return None


def _until(moment: datetime) -> float:
    return max(0.0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time())
