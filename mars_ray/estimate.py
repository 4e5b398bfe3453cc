"""What a search would cost, and which budget would end it."""

import math
from dataclasses import dataclass

from mars_ray.llm.tariff import Cost, Tariff
from mars_ray.report import text
from mars_ray.search.schedule import IN_FLIGHT_PER_SLOT
from mars_ray.settings import Settings
from mars_ray.store.state import State

# Calls and tokens for each node, by whether authors run commands. Each is the mean of four searches of 16 to 37
# minutes by Claude, on small tables. Shorter searches cut their steps short, and use less.
USUAL = {True: (4.6, 31_000), False: (3.1, 22_500)}
REPLY_TOKENS, CALL_SECONDS = 1000, 30
START_SECONDS = 15
RUN_SECONDS = 60, 1200  # the run times to assume, where no solution has been timed


@dataclass(frozen=True)
class NodeCost:
    """The model's work for one node."""

    calls: float
    input_tokens: float
    output_tokens: float
    basis: str  # where these figures come from, in words


def usual_cost(settings: Settings) -> NodeCost:
    calls, tokens = USUAL[settings.search.runs_commands]
    basis = (
        f"four searches by one strong model on small tables, with replies taken as {REPLY_TOKENS:,} tokens and no "
        "cache. Long code or much reasoning can cost several times more"
    )
    return NodeCost(calls, tokens - calls * REPLY_TOKENS, calls * REPLY_TOKENS, basis)


def measured_cost(earlier: State) -> NodeCost | None:
    """Return what a node took in an earlier run, if a language model wrote it."""
    usage, nodes = earlier.spending.by_role.values(), len(earlier.nodes)
    names = "calls", "input_tokens", "output_tokens"
    totals = [sum(getattr(each, name) for each in usage) for name in names]
    if not (nodes and all(totals)):
        return None
    calls, read, written = (total / nodes for total in totals)
    return NodeCost(calls, read, written, f"the {text.count(nodes, 'node')} of start_from, with no cache")


def estimate(
    settings: Settings, tariff: Tariff, node: NodeCost, slots: int, timed: float | None
) -> tuple[str, bool]:
    """Return the estimate in words, and whether the budgets cover a node. `timed` is a solution's run time."""
    budget, is_offline = settings.budget, settings.llm.is_offline
    usd, tokens = 0.0, node.input_tokens + node.output_tokens
    if price := tariff.price:
        usd = price.usd_per_input_token * node.input_tokens + price.usd_per_output_token * node.output_tokens
    cost = Cost(usd, round(tokens) if tariff.counts_tokens else 0)
    affordable = {  # the nodes that each budget allows
        "nodes": budget.nodes or math.inf,
        "usd": budget.usd / cost.usd if cost.usd else math.inf,
        "tokens": budget.token_limit / cost.tokens if cost.tokens else math.inf,
    }
    writing = 0 if is_offline else node.calls * CALL_SECONDS
    in_flight = settings.search.max_in_flight or IN_FLIGHT_PER_SLOT * slots
    lines = [f"Estimate, on {text.count(slots, 'slot')}"]
    for seconds in [timed] if timed else sorted({min(each, budget.node_seconds) for each in RUN_SECONDS}):
        pace = min(slots / seconds, in_flight / (writing + seconds))  # nodes a second
        overhead = START_SECONDS + writing + 2 * seconds  # the ending takes about two solutions' time
        limits = affordable | {"time": max(0, budget.time - overhead) * pace}
        first, nodes = min(limits.items(), key=lambda limit: limit[1])
        spent, end = (
            text.cost(nodes * cost.usd, nodes * cost.tokens),
            min(budget.time, overhead + nodes / pace),
        )
        lines.append(
            f"  if a solution runs {text.duration(seconds)}: {nodes:,.0f} nodes, {nodes * node.calls:,.0f} calls and "
            f"{spent}; budget.{first} ends the run, after {text.duration(end)}"
        )
    basis = (
        f"  This rests on {node.calls:.1f} calls and {text.amount(round(tokens, -2))} tokens for each node, from "
        f"{node.basis}. It takes a call as {CALL_SECONDS} s, at the price of {settings.llm.model_for('improve')}."
    )
    lines.append("  The offline author is free, and takes no time." if is_offline else basis)
    if short := [name for name, nodes in affordable.items() if nodes < 1]:
        lines.append(f"  budget.{short[0]} is unlikely to pay for one node.")
    return "\n".join(lines), not short
