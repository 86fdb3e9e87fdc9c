"""Computing costs in US dollars from the price tables of genai-prices. None means an unknown cost."""

from functools import cache
from typing import Any

import genai_prices
from genai_prices.types import PriceCalculation

from chatscript.core.budget_account import CostEstimate
from chatscript.core.credentials import is_local_model
from chatscript.core.messages import Json, Usage
from chatscript.core.settings import Settings

LONG_REPLY_TOKENS = 25_000  # what OpenAI advises allowing for reasoning and output
LONG_REPLY_SEARCHES = 5  # calls of the hosted web_search tool
WEB_SEARCH_COST = 0.01  # OpenAI's price in dollars
UNTOKENIZED_REQUEST_COST = 0.10  # in dollars, for a model that is priced by seconds or characters


def has_known_price(settings: Settings) -> bool:
    """Return whether the model in `settings` has a known price."""
    return (
        is_local_model(settings.model)
        or _find_price_entry(settings.model, settings.server.public_url) is not None
    )


def estimate_cost(settings: Settings, token_estimate: int) -> CostEstimate:
    """Return the estimate for a request. `token_estimate` is its input tokens plus its `max_tokens`."""
    if is_local_model(settings.model):
        return CostEstimate(settings.model)
    max_tokens = settings.max_output_tokens
    input_tokens = max(0, token_estimate - (max_tokens or 0))
    input_cost = compute_cost(settings, Usage(input_tokens, 0)) or 0
    total_cost = compute_cost(settings, Usage(input_tokens, max_tokens or LONG_REPLY_TOKENS))
    output_cost = (total_cost or UNTOKENIZED_REQUEST_COST) - input_cost
    tools = settings.keyed_settings.get("tools") or ()
    may_search = any(isinstance(tool, dict) and "web_search" in str(tool.get("type")) for tool in tools)
    if may_search:
        output_cost += _compute_search_cost(settings, LONG_REPLY_SEARCHES)
    return CostEstimate(
        settings.model, input_cost, output_cost, f"{settings.model} {max_tokens} {may_search}"
    )


def compute_cost(settings: Settings, usage: Usage | None, response: Json | None = None) -> float | None:
    """Return the cost of `usage`. The raw `response` adds the tier, searches and specially priced tokens."""
    if is_local_model(settings.model):
        return 0.0
    entry = _find_price_entry(settings.model, settings.server.public_url)
    if usage is None or entry is None:
        return None
    response = response or {}
    reported_usage = response.get("usage") or {}
    details = reported_usage.get("prompt_tokens_details") or reported_usage.get("input_tokens_details") or {}
    tier = response.get("service_tier") or settings.keyed_settings.get("extra", {}).get("service_tier")
    context = {"service_tier": tier} if isinstance(tier, str) else None
    try:
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=min(usage.cached_tokens, usage.input_tokens),
            cache_write_tokens=details.get("cache_write_tokens") or None,
            input_image_tokens=details.get("image_tokens") or None,
            input_audio_tokens=details.get("audio_tokens") or None,
        )
        price = entry.model.calc_price(counts, entry.provider, price_context=context)
    except ValueError, TypeError:  # invalid token counts must not discard the reply
        return None
    return float(price.total_price) + _compute_search_cost(settings, _count_searches(response))


def _count_searches(response: Json) -> int:
    """Return the number of hosted web searches that `response` reports, or else that its output shows."""
    match response:
        case {"tool_usage": {"web_search": {"num_requests": int(search_count)}}} if 0 <= search_count < 1e6:
            return search_count
        case {"output": list(items)}:
            return sum(map(_is_search_call, items))
    return 0


def _is_search_call(item: object) -> bool:
    match item:
        case {"type": "web_search_call", "action": {"type": "open_page" | "find_in_page"}}:
            return False
        case {"type": "web_search_call"}:
            return True
    return False


def _compute_search_cost(settings: Settings, search_count: int) -> float:
    """Return the cost of `search_count` hosted searches, at OpenAI's price if the model's entry has none."""
    if not search_count:
        return 0
    return compute_metered_cost(settings, web_searches=search_count) or search_count * WEB_SEARCH_COST


def compute_metered_cost(settings: Settings, **amounts: Any) -> float | None:
    """Return the cost of `amounts`, such as seconds or characters, or None if the model has no such price."""
    if not (entry := _find_price_entry(settings.model, settings.server.public_url)):
        return None
    try:
        price = entry.model.calc_price(genai_prices.Usage(**amounts), entry.provider)
    except ValueError, TypeError:
        return None
    return float(price.total_price) or None


@cache
def _find_price_entry(model: str, url: str) -> PriceCalculation | None:
    """Return the price entry of `model` at `url`. For an unlisted server, such as a proxy, use OpenAI's."""
    zero_usage = genai_prices.Usage(input_tokens=0, output_tokens=0)
    try:
        return genai_prices.calc_price(zero_usage, model, provider_api_url=url)
    except LookupError:
        if "gpt-oss" in model.lower():  # the weights are open, so each host sets its own price
            return None
        try:
            return genai_prices.calc_price(zero_usage, model, provider_id="openai")
        except LookupError:
            return None
