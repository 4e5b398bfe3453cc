"""What a provider's error means for the caller.

litellm's classes are too coarse (exhausted credit is a RateLimitError or a BadRequestError), so the
wording counts as well as the status.
"""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from mars_ray.llm.model import Fault

# Not "exceeded your current quota": Gemini says that of its per-minute limits too.
EXHAUSTED = re.compile(
    r"insufficient[_ ](quota|balance|credits)|credit balance is too low|credits are depleted"
    r"|credit_balance_exhausted|usage_limit_exceeded|API usage limits|billing_hard_limit"
    r"|spend(ing)?[_ ](cap|limit)"
    r"|PerDay|models-per-day|\blimit: 0\b",
    re.IGNORECASE,
)
TOO_LONG = re.compile(
    r"context[_ ](length|size|window|limit)|maximum model length|max_model_len|prompt is too long"
    r"|exceeds the maximum number of tokens|request[_ ]too[_ ]large",
    re.IGNORECASE,
)
REFUSED = re.compile(
    r"content[_ ](management |filtering )?(policy|filter)|invalid_prompt"
    r"|usage polic|safety system|moderation",
    re.IGNORECASE,
)
# litellm turns a damaged reply from Gemini into a bad request or a server's error.
GARBLED = re.compile(r"Error converting to valid response block|and returned no output")
# llama.cpp, when calls that each fit have together filled the window that they share.
CROWDED = "Context size has been exceeded"


def classify(error: Exception, message: str) -> Fault:
    """`message` is the error's text with keys removed."""
    classes = {kind.__name__ for kind in type(error).__mro__}
    # litellm's own status can be its guess from the wording, so the provider's comes first.
    status = getattr(error, "litellm_provider_origin_status", None) or getattr(error, "status_code", 0)
    text = f"{message} {getattr(error, 'body', '')}"
    short = " ".join(message.partition("Traceback (most")[0].split())[:1000]
    if status in (401, 402) or (status < 500 and EXHAUSTED.search(text)):
        return Fault("fatal", short)
    if status == 500 and CROWDED in message:
        return Fault("transient", short)
    if status == 413 or "ContextWindowExceededError" in classes or TOO_LONG.search(text):
        return Fault("too_long", short)
    if "ContentPolicyViolationError" in classes or (status in (400, 403) and REFUSED.search(text)):
        return Fault("refused", short)
    if 200 <= status < 300 or GARBLED.search(message):
        return Fault("transient", short, maybe_billed=True)
    if status in (408, 409, 425, 429, 499) or (status >= 500 and status != 501):
        return Fault("transient", short, _retry_after(error, text), maybe_billed=status in (408, 504, 524))
    return Fault("fatal", short)


def _retry_after(error: Exception, text: str) -> float | None:
    headers = getattr(error, "litellm_response_headers", None) or {}
    value = headers.get("retry-after", "").strip()
    # Gemini gives the delay in the body.
    if seconds := re.fullmatch(r"(\d+(?:\.\d+)?)", value) or re.search(
        r"retryDelay\W+(\d+(?:\.\d+)?)s", text
    ):
        return float(seconds[1])
    try:
        moment = parsedate_to_datetime(value)
    except ValueError:
        return None
    return max(0.0, (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
