"""The picture of a run in a terminal."""

import textwrap
from itertools import islice

from rich.console import Console, Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from mars_ray.report import lines, text
from mars_ray.report.overview import Overview
from mars_ray.report.text import cell
from mars_ray.store.state import State

ACCENT = "dark_orange"
STATUS = {"running": "green", "stopped": "blue", "killed": "red"}
LIMITS = {"time": "Time", "usd": "Money", "tokens": "Tokens", "nodes": "Nodes"}
BARS = "▁▂▃▄▅▆"
ROOMY = 30  # lines of height from which sections stand apart


class Screen(Console):
    def __init__(self) -> None:
        in_notebook = Console().is_jupyter  # which asks for colour, but cannot redraw
        super().__init__(
            markup=False,
            emoji=False,
            highlight=False,
            force_jupyter=False,
            force_terminal=False if in_notebook else None,
        )

    def on_broken_pipe(self) -> None:
        """Go quiet when the reader goes away. Rich would exit, and so end the run."""
        try:
            super().on_broken_pipe()
        except SystemExit:
            self.quiet = True

    def say(self, line: str, style: str = "") -> None:
        """Print a line unwrapped, so that a path or a command can be copied, and a log searched."""
        printable = text.inert(line).encode(self.encoding, "replace").decode(self.encoding)
        self.print(Text(printable, style), soft_wrap=True)

    def rows(self, rows: list[tuple[str, str]]) -> None:
        for label, value in rows:
            if self.is_terminal and "/" not in value:  # prose; a path stays whole
                value = textwrap.fill(value, max(self.width - 14, 20))
            self.say(f"  {label:<11} " + value.strip().replace("\n", "\n" + " " * 14))


def picture(name: str, state: State, now: Overview, height: int) -> Group:
    """Draw a run in at most `height` lines, since a live view cannot redraw what has scrolled away."""
    title = Text.assemble(
        cell(name, "bold"), "  ", (now.status, STATUS[now.status]), "  ", cell(f"written by {now.model}")
    )
    gap = [""] if height >= ROOMY else []
    parts: list[RenderableType] = [*gap, _rule(title), _best(state, now), _budgets(now)]
    room = max(height - len(now.budgets) - 4 * len(gap) - 8, 3)
    if now.status == "running":
        slots = _slots(now, max(room // 2, 2))
        parts += [*gap, _rule("Slots"), slots, _waiting(now)]
        room -= slots.row_count
    lessons = _lessons(state, min(max(room // 3, 1), 4))
    if state.nodes:
        parts += [*gap, _rule("Latest nodes"), _nodes(state, min(max(room - lessons.row_count, 1), 8))]
    if lessons.row_count:
        parts += [*gap, _rule("Latest lessons"), lessons]
    return Group(*parts)


def _rule(title: str | Text) -> Rule:
    return Rule(Text(title, "bold") if isinstance(title, str) else title, align="left", style="bright_black")


def _grid(*columns: str) -> Table:
    """Return a table with a column for each alignment, `<` or `>`, and a last one that takes the rest."""
    grid = Table.grid(padding=(0, 2), expand=True)
    for column in columns:
        grid.add_column(justify="right" if column == ">" else "left", no_wrap=True)
    grid.add_column(ratio=1, no_wrap=True)
    return grid


def _best(state: State, now: Overview) -> Text:
    task, best = state.task, state.best
    if not task:
        return cell("Preparing the task." if now.status == "running" else "No task was prepared.", "dim")
    if not best:
        return cell(f"No valid solution ({task.metric}, {text.direction(task.higher_is_better)}).")
    baseline = "" if task.baseline is None else f", baseline {text.score(task.baseline)}"
    facts = f"  node {best.id}{baseline}, {text.direction(task.higher_is_better)}"
    line = cell(f"Best {task.metric}").append(f" {text.score(best.score)}  ", f"bold {ACCENT}")
    return line.append(trend(state), "blue").append(facts, "dim")


def trend(state: State, width: int = 14) -> str:
    """Draw the best score so far as a sparkline, from the first valid node to the latest. Taller is better."""
    scores = [(node.id, state.tree.reward.signed(node.score or 0)) for node in state.bests]
    (first, low), (_, high) = scores[0], scores[-1]
    stops = [first + (len(state.nodes) - first) * step / (width - 1) for step in range(width)]
    reached = [max(signed for node, signed in scores if node <= stop) for stop in stops]
    return "".join(
        BARS[round(5 * ((signed - low) / (high - low))) if high > low else 0] for signed in reached
    )


def _budgets(now: Overview) -> Table:
    grid = _grid("<", "<", "<")
    for budget in now.budgets:
        ends = budget.name == now.ends_by
        colour = ACCENT if ends else "blue"
        bar = ProgressBar(
            budget.limit or 1, budget.used if budget.limit else 0, 18, False, "grey35", colour, colour
        )
        limit = f" of {budget.show(budget.limit)}" if budget.limit else ", no limit"
        about = "" if budget.name == "time" else "about "
        note = f"ends the run in {about}{text.duration(budget.seconds_left or 0)}" if ends else ""
        grid.add_row(LIMITS[budget.name], bar, budget.show(budget.used) + limit, cell(note, ACCENT))
    return grid


def _slots(now: Overview, most: int) -> Table:
    grid = _grid(">", "<", ">")
    shown = now.running if len(now.running) <= most else now.running[: most - 1]
    for slot in shown:
        grid.add_row(
            cell(str(slot.slot), "dim"),
            cell(slot.purpose, "green"),
            text.duration(slot.seconds),
            cell(" | ".join(filter(None, [text.one_line(slot.line, 40), slot.plan]))),
        )
    if hidden := len(now.running) - len(shown):
        grid.add_row("", "", "", cell(f"and {hidden} more", "dim"))
    return grid


def _waiting(now: Overview) -> Text:
    busy = f"{len(now.running)} of {text.count(now.slots, 'slot')} busy"
    return cell(f"{busy}; {text.count(len(now.waiting), 'expansion')} being written or waiting", "dim")


def _nodes(state: State, most: int) -> Table:
    grid = _grid(">", "<", ">", ">")
    bests = {node.id for node in state.bests}
    for node in islice(reversed(state.nodes.values()), most):
        if node.score is None:
            result, words = cell(node.status, "red"), cell(lines.why_buggy(node), "dim")
        elif node.id in bests:
            result, words = cell(f"★ {text.score(node.score)}", f"bold {ACCENT}"), cell(node.plan)
        else:
            result, words = cell(text.score(node.score)), cell(node.plan)
        grid.add_row(cell(str(node.id), "dim"), node.action, result, text.duration(node.seconds), words)
    return grid


def _lessons(state: State, most: int) -> Table:
    grid = _grid(">")
    latest = [lesson for pool in state.lessons.values() for lesson in pool[-most:]]
    for lesson in sorted(latest, key=lambda lesson: lesson.expansion or 0, reverse=True)[:most]:
        grid.add_row(cell(lesson.id, "cyan"), cell(lesson.text))
    return grid
