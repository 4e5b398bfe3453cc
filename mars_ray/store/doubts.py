"""Reasons to doubt a run's answer: the `warnings` of result.json."""

from mars_ray.problem.facts import Assessment, TaskFacts
from mars_ray.store.state import State

NEAR_PERFECT = 0.01  # of the way from a perfect score to a constant's


def warnings(state: State) -> list[str]:
    if not (task := state.task):
        return []
    found, answer = list(task.warnings), state.answered
    if state.best and (text := near_perfect(task, state.best.score)):
        found.append(text)
    if state.final and (text := no_gain(task, state.final)):
        found.append(text)
    if answer and answer.doubt:
        found.append(answer.doubt)
    if state.final and state.final.broken_limit:
        found.append(state.final.broken_limit)
    if state.stopped and answer and task.final_key and not state.final:
        found.append("The answer has no final score. `mars-ray finish` measures it, or says why that fails.")
    answers_scored = {tuple(each.weights.items()) for each in state.assessed}
    if state.final and task.withholds_rows and len(answers_scored) > 1:
        found.append(
            "The sealed rows have been scored before, for an earlier answer of this run. If that score decided "
            "whether to go on, this one is a little optimistic."
        )
    if state.stopped and answer and task.withholds_rows:
        if task.split == "time" and not answer.rerun:
            again = " `mars-ray finish` tries that again." if state.settings.ending.rerun else ""
            found.append(f"The answer has not been trained on the latest rows.{again}")
        if not all(state.nodes[node].numbers for node in answer.weights):
            found.append(
                "The answer has no predict.py, so it cannot predict new data without training again."
            )
    return found


def near_perfect(task: TaskFacts, score: float | None) -> str | None:
    if score is None or task.perfect is None or task.baseline is None:
        return None
    if abs(score - task.perfect) > NEAR_PERFECT * abs(task.baseline - task.perfect):
        return None
    start = f"The score is all but perfect on {task.validation_rows:,} rows."
    if not task.layout:
        return (
            f"{start} Check that task/layout.py keeps the answers from solutions, and related units together."
        )
    return (
        f"{start} Check that no feature or side table holds "
        "what is known only afterwards (task.exclude), and that no subject has several rows (task.split_column)."
    )


def no_gain(task: TaskFacts, final: Assessment) -> str | None:
    if final.baseline is None:
        return None
    sign = 1 if task.higher_is_better else -1
    if sign * (final.score - final.baseline) <= 0:
        return f"The answer does not beat {final.baseline_name}."
    if final.gain_interval and min(sign * end for end in final.gain_interval) <= 0:
        return f"The answer's gain over {final.baseline_name} is within noise, so there may be none."
    return None
