"""The run as plain lines: one for each event that a person cares about, and the closing summary."""

from mars_ray.report import overview, text
from mars_ray.report.commands import predict_command, reproduce_command
from mars_ray.report.next_steps import commonest_faults, next_steps
from mars_ray.store import events as e
from mars_ray.store.doubts import near_perfect
from mars_ray.store.folder import RunFolder
from mars_ray.store.state import State
from mars_ray.store.summary import summarise

WIDTH = 140  # of the model's own words in a line


def describe(event: e.AnyEvent, state: State) -> list[str]:
    """Return the lines to print for an event, which `state` has just applied."""
    match event:
        case e.Notice():
            return [event.text]
        case e.Prepared():
            return decisions(state)
        case e.Resumed():
            return [f"Resumed after {text.count(len(state.nodes), 'node')}."]
        case e.Hinted() if event.description:
            return [f"The task's description was edited, and that is taken up as hint {len(state.hints)}."]
        case e.Hinted():
            return [f"Hint {len(state.hints)}: {text.one_line(event.text, WIDTH)}"]
        case e.SlotsChanged():
            return [f"Running on {text.count(event.slots, 'slot')}."]
        case e.Explored() if state.task and state.task.withholds_rows:
            return ["Model families to try: " + text.one_line("; ".join(event.families), 2 * WIDTH)]
        case e.NodeAdded():
            return [_node(event.node, state), *_first_doubt(event.node, state)]
        case e.ExpansionEnded():
            return [f"Expansion {event.expansion} gave no valid node: {text.one_line(event.reason, WIDTH)}"]
        case e.Reviewed() if event.kept:
            kept = state.lessons[event.pool][-len(event.kept) :]
            return [f"Lesson {lesson.id}: {text.one_line(lesson.text, WIDTH)}" for lesson in kept]
        case e.Answered() if words := overview.ending(state):
            return [words]
    return []


def decisions(state: State) -> list[str]:
    if not (task := state.task):
        return []
    plain = "a constant prediction" if task.layout else "the sample submission"
    baseline = "" if task.baseline is None else f"; {plain} scores {text.score(task.baseline)}"
    lines = [f"Metric: {task.metric}, {text.direction(task.higher_is_better)}{baseline}."]
    if task.layout:
        rows = f"a solution trains on {task.layout.train_rows:,} rows and predicts {task.layout.test_rows:,}"
        lines.append(f"Target: {text.one_line(', '.join(task.layout.targets), WIDTH)} ({rows}).")
    lines.append(task.measured)
    if machine := state.machine:
        gpus = f", {', '.join(dict.fromkeys(machine.gpus))}" if machine.gpus else ""
        lines.append(f"Solutions run on Python {machine.python}{gpus}; sandbox: {machine.sandbox}.")
    return lines


def why_buggy(node: e.Node) -> str:
    return text.one_line(node.problem or "", WIDTH)


def _node(node: e.Node, state: State) -> str:
    origin = node.action if node.parent is None else f"{node.action} {' + '.join(map(str, node.parents))}"
    if hint := state.expansions[node.expansion].hint:
        origin += f", for hint {hint}"
    head = f"Node {node.id} ({origin}, {text.duration(node.seconds)})"
    if node.score is None:
        return f"{head} is {node.status}: {why_buggy(node)}"
    best = ", a new best" if state.best is node else ""
    label = f"{node.label} " if node.label else ""
    return f"{head} scored {label}{text.score(node.score)}{best}: {text.one_line(node.plan, WIDTH)}"


def _first_doubt(node: e.Node, state: State) -> list[str]:
    """Warn of a score that is too good, at the first node that has one."""
    if not state.task or state.best is not node:
        return []
    warning = near_perfect(state.task, node.score)
    has_warned = any(near_perfect(state.task, previous.score) for previous in state.bests[-2:-1])
    return [warning] if warning and not has_warned else []


def headline(state: State) -> str:
    if not (state.task and state.best):
        return "No valid solution"
    if state.final:
        score, interval = overview.final_score(state.final)
        return f"Final {state.task.metric}: {score}" + (f" ({interval})" if interval else "")
    return f"Best {state.task.metric}: {text.score(state.best.score)} (node {state.best.id})"


def closing(folder: RunFolder, state: State, status: overview.Status) -> list[tuple[str, str]]:
    """Return the labelled rows of the closing summary, which follow the headline."""
    summary, task, best = summarise(state), state.task, state.best
    nodes = f"{text.count(summary.nodes, 'node')} ({summary.valid_nodes:,} valid)"
    spent = text.cost(summary.cost_usd, summary.unpriced_tokens)
    if summary.cost_unanswered_usd >= 0.01:
        spent += f" ({text.money(summary.cost_unanswered_usd)} of it estimated, for calls that were cut off)"
    rows: list[tuple[str, str | None]] = [("Warning", warning) for warning in summary.warnings]
    if task and best:
        given, final = overview.given(state), state.final
        if final:
            rows += [("Baseline", overview.final_baseline(final)), ("Measured", final.method)]
        elif task.baseline is not None:
            rows.append(("Baseline", f"{text.score(task.baseline)} for a constant prediction"))
        own = f"Best {task.metric} {text.score(best.score)} (node {best.id}). " if final else ""
        own += f"Your repository, unchanged, scored {text.score(given.score)}. " if given else ""
        rows += [
            ("Validation" if final else "Measured", f"{own}{summary.score_note}"),
            ("Ending", overview.ending(state)),
        ]
        numbers = ", ".join(f"{name} {value:.4g}" for name, value in best.numbers.items())
        is_blend = numbers and len(summary.submission_nodes) > 1
        rows.append(("Also", f"Of node {best.id} alone: {numbers}" if is_blend else numbers))
    else:
        for problem, count, node in commonest_faults(state):
            words = f"{text.count(count, 'node')}: {text.one_line(problem, 3 * WIDTH)}"
            rows += [("Fault", words), ("Its log", str(folder.log(node)))]
    rows += [
        ("Search", f"{nodes} in {text.duration(summary.seconds)}, for {spent}"),
        ("Written by", overview.models(state)),
        ("Outcome", overview.outcome(state, status)),
    ]
    places = {"Submission": folder.submission, "Code": folder.best, "Patch": folder.patch}
    rows += [(label, str(path)) for label, path in places.items() if path.exists()]
    rows += [
        ("Predict", predict_command(folder, str(folder.path))),
        ("Reproduce", reproduce_command(state, folder, str(folder.path))),
        *next_steps(state, status, folder, str(folder.path)),
    ]
    return [(label, value) for label, value in rows if value]
