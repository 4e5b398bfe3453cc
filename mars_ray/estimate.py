"""What a search would cost, and which budget would end it."""

import math
from dataclasses import dataclass

from mars_ray.llm.tariff import Cost, Tariff
from mars_ray.report import text
from mars_ray.search.schedule import IN_FLIGHT_PER_SLOT
from mars_ray.settings import Settings
from mars_ray.store.state import State

# Calls and tokens for each node, by whether authors run commands: the means of the table in docs/steps.md.
USUAL = {True: (4.6, 31_000), False: (3.1, 22_500)}
REPLY_TOKENS, CALL_SECONDS = 1000, 30
START_SECONDS = 15  # the ending is taken as two solutions' time
RUN_SECONDS = 60, 1200  # for which estimates are given, where no solution has been timed


@dataclass(frozen=True)
class NodeCost:
    """The model's work for one node."""

    calls: float
    input_tokens: float
    output_tokens: float
    basis: str  # in words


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
    totals = [
        sum(getattr(each, name) for each in usage) for name in ("calls", "input_tokens", "output_tokens")
    ]
    if not (nodes and all(totals)):
        return None
    calls, read, written = (total / nodes for total in totals)
    return NodeCost(calls, read, written, f"the {text.count(nodes, 'node')} of start_from, with no cache")


def estimate(
    settings: Settings, tariff: Tariff, node: NodeCost, slots: int, timed: float | None
) -> tuple[str, bool]:
    """Return the estimate in words, and whether the budgets cover a node. `timed` is a solution's run time."""
    budget, is_offline = settings.budget, settings.llm.is_offline
    price = tariff.price
    usd = (
        price.usd_per_input_token * node.input_tokens + price.usd_per_output_token * node.output_tokens
        if price
        else 0
    )
    each = Cost(usd, round(node.input_tokens + node.output_tokens) * tariff.counts_tokens)
    limits = {
        "nodes": budget.nodes or math.inf,
        "usd": budget.usd / each.usd if each.usd else math.inf,
        "tokens": budget.token_limit / each.tokens if each.tokens else math.inf,
    }
    writing, lines = 0 if is_offline else node.calls * CALL_SECONDS, []
    for seconds in [timed] if timed else sorted({min(each, budget.node_seconds) for each in RUN_SECONDS}):
        in_flight = settings.search.max_in_flight or IN_FLIGHT_PER_SLOT * slots
        pace = min(slots / seconds, in_flight / (writing + seconds))  # nodes a second
        fitting = limits | {"time": max(0, budget.time - START_SECONDS - writing - 2 * seconds) * pace}
        nodes = fitting[ends := min(fitting, key=fitting.__getitem__)]
        spent = text.cost(nodes * each.usd, nodes * each.tokens)
        end = min(budget.time, START_SECONDS + writing + nodes / pace + 2 * seconds)
        lines.append(
            f"  if a solution runs {text.duration(seconds)}: {nodes:,.0f} nodes, {nodes * node.calls:,.0f} calls and "
            f"{spent}; budget.{ends} ends the run, after {text.duration(end)}"
        )
    tokens = text.amount(round(node.input_tokens + node.output_tokens, -2))
    basis = f"  This rests on {node.calls:.1f} calls and {tokens} tokens for each node, from {node.basis}. "
    basis += f"It takes a call as {CALL_SECONDS} s, at the price of {settings.llm.model_for('improve')}."
    lines.append("  The offline author is free, and takes no time." if is_offline else basis)
    if short := [name for name, nodes in limits.items() if nodes < 1]:
        lines.append(f"  budget.{short[0]} is unlikely to pay for one node.")
    return "\n".join(["Estimate, on " + text.count(slots, "slot"), *lines]), not short
