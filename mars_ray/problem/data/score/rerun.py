"""Checking a rerun on all the labelled data. No withheld row can score it, so it is compared with the search."""

import numpy as np

from mars_ray.problem.data.metrics import ranks
from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.score.submission import BadSubmission, SubmissionFormat

MIN_ROWS, MAX_CELLS = 20, 500_000
# Two fits whose errors are all chance differ by 1.41 times the error of one.
ERRORS_APART = 1.5
LEAST_APART = 0.25  # of a constant prediction's error, for where the validation rows show almost none
CHANGED_ENTIRELY = (
    "Training on the latest rows changed the predictions entirely, and no later rows could score that. Unless those "
    "rows show a real change, check them for errors, or use the best node's own nodes/ID/submission.csv."
)


def check_rerun(
    form: SubmissionFormat, new: Array, old: Array, validated: Array, truth: Array, forward: bool
) -> str | None:
    """Refuse a rerun's predictions if they differ from the search's more than added training data explains.

    `new` and `old` are for the test rows; `validated` and `truth` are for the validation rows. Where the added
    rows are the latest (`forward`), they can explain any difference, so a gross one is returned as a warning.
    """
    new, old, validated, truth = (
        each[:: each.size // MAX_CELLS + 1] for each in (new, old, validated, truth)
    )
    if len(new) < MIN_ROWS or (old == old[0]).all():
        return None
    if (new == new[0]).all():
        raise BadSubmission("the rerun predicts the same for every row")
    if form.kind == "other":
        return None
    is_answered = np.ptp(truth, axis=0) > 0  # a column such as a confidence has no true value
    if is_answered.any():
        new, old, validated, truth = (each[:, is_answered] for each in (new, old, validated, truth))
    is_unrelated, is_far = _is_unrelated(form, new, old), _is_far(form, new, old, validated, truth)
    if not forward and (is_unrelated or is_far or _is_shifted(form, new, old, truth)):
        raise BadSubmission("the rerun's predictions disagree with those that were validated")
    return CHANGED_ENTIRELY if is_unrelated and is_far else None


def check_fit(form: SubmissionFormat, new: Array, validated: Array, truth: Array) -> None:
    """Refuse a rerun that predicts validation rows, which it trained on, far worse than the search did."""
    if len(new) >= MIN_ROWS and form.kind != "other" and _is_far(form, new, truth, validated, truth):
        raise BadSubmission("the rerun's predictions disagree with the labels that it was trained on")


def _is_unrelated(form: SubmissionFormat, new: Array, old: Array) -> bool:
    """Whether two predictions agree little more than by chance."""
    if not form.numeric:
        chance = np.mean(new == old[np.random.default_rng(0).permutation(len(old))])
        return bool(np.mean(new == old) < chance + 0.1 * (1 - chance))
    varies = (np.ptp(old, axis=0) > 0) & (np.ptp(new, axis=0) > 0)
    pairs = zip(new.T[varies], old.T[varies], strict=True)
    agreement = [np.corrcoef(ranks(ours), ranks(theirs))[0, 1] for ours, theirs in pairs]
    return not agreement or bool(np.mean(agreement) < 0.3)


def _is_shifted(form: SubmissionFormat, new: Array, old: Array, truth: Array) -> bool:
    """Whether any one column has moved by more than its spread, which a mean over larger columns would hide."""
    if not form.numeric:
        return False
    scale = np.maximum(old.std(0), truth.std(0))
    return bool((abs(new - old).mean(0) > scale)[scale > 0].any())


def _is_far(form: SubmissionFormat, new: Array, old: Array, validated: Array, truth: Array) -> bool:
    """Whether two predictions are clearly further apart than the validation error allows."""
    error = form.distances(validated, truth).mean()
    allowed = max(ERRORS_APART * error, LEAST_APART * form.distances(form.constant(truth), truth).mean())
    apart = form.distances(new, old)
    return bool(apart.mean() - 2 * apart.std() / len(apart) ** 0.5 > allowed)
