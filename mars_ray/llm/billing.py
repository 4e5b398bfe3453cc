"""What a call cost: as the provider reports it, else at the user's prices, else at litellm's."""

import math

from mars_ray.llm import wire
from mars_ray.llm.completion import Completion
from mars_ray.llm.model import CHARACTERS_PER_TOKEN, Call, Price, Usage
from mars_ray.llm.routes import Route
from mars_ray.settings import LlmSettings


def price(settings: LlmSettings, name: str, route: Route) -> Price | None:
    listed = wire.listing(route)
    limit = wire.reply_limit(settings, listed) or wire.OUTPUT_TOKENS
    if rates := _own_rates(settings, name, route):
        return Price(*rates, limit)
    per_input, per_output = listed.get("input_cost_per_token"), listed.get("output_cost_per_token")
    if per_input is None or per_output is None:
        return None
    per_write = listed.get(wire.HOUR_WRITE) or listed.get("cache_creation_input_token_cost") or 0
    return Price(per_input, per_output, limit, max(1, per_write / per_input) if per_input else 1)


def usage(settings: LlmSettings, route: Route, call: Call, completion: Completion) -> Usage:
    """Return what a call was billed for. Tokens that the server did not count are estimated."""
    counted = completion.usage
    input_tokens = completion.prompt_tokens or call.characters // CHARACTERS_PER_TOKEN
    estimate = math.ceil(completion.characters / CHARACTERS_PER_TOKEN)
    output_tokens = getattr(counted, "completion_tokens", 0) or estimate
    cached_tokens = getattr(getattr(counted, "prompt_tokens_details", None), "cached_tokens", 0) or 0
    usd = _reported_usd(completion.reported_usage)
    own_rates = _own_rates(settings, call.model, route)
    is_unreported = usd is None or (own_rates and not usd)  # a gateway that knows no price may report 0
    if is_unreported and (rates := price(settings, call.model, route)):
        usd = input_tokens * rates.usd_per_input_token + output_tokens * rates.usd_per_output_token
        if completion.prompt_tokens and not own_rates:
            # litellm's figure includes cache reads and writes, long-prompt rates and searches.
            usd = completion.litellm_usd or usd
    return Usage(input_tokens, cached_tokens, output_tokens, usd)


def _reported_usd(reported: object) -> float | None:
    """Return OpenRouter's cost. With the user's own upstream key, that is a fee on top of the upstream's bill."""
    cost = _amount(getattr(reported, "cost", None))
    if cost is None or not getattr(reported, "is_byok", False):
        return cost
    details = getattr(reported, "cost_details", None) or {}
    return cost + (_amount(details.get("upstream_inference_cost")) or 0)


def _amount(value: object) -> float | None:
    return value if isinstance(value, int | float) and 0 <= value < math.inf else None


def _own_rates(settings: LlmSettings, name: str, route: Route) -> tuple[float, float] | None:
    """Return the user's prices, which hold for llm.model and for a role's model that the price list lacks."""
    per_input, per_output = settings.usd_per_million_input, settings.usd_per_million_output
    if per_input is None or per_output is None or (name != settings.model and wire.listing(route)):
        return None
    return per_input / 1e6, per_output / 1e6
