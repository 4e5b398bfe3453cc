"""What a task's description says, as far as rules can tell. The model reviews what they find."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from mars_ray.problem.data.metrics import OTHER_METRICS, Metric, mentions

SCORING = r"metric|measure|evaluat|judged|scor|(min|max)imi"
CUE = (  # what a metric's name follows
    r"(?i)(?:\b(?P<noun>metric|measure|criterion)(?: \w+){0,3}? ?(?:\bis\b|[:=])|\b(?:(?P<verb>scored|evaluated|judged"
    r"|graded)|measured|ranked|assessed) (?:\w+ )?(?:by|on|using|with)\b|\b(?:min|max|opt)imi[sz]e\b)"
    r"[\s*_`\[]*(?:(?:the|an?|their) [*_`\[]*)?(?P<rest>[^;]*)"
)
METRIC_LIKE = (
    r"(?i)\b(loss|error|score|deviance|coefficient|correlation|divergence|distance|likelihood|rate"
    r"|specificity|variance)\b"
)
BEFORE = (  # words that turn a built-in metric into a different one
    r"weighted|normali[sz]ed|relative|adjusted|partial|scaled|trimmed|capped|symmetric|root|log|top \w+"
    r"|(?:macro|micro|samples?|class)(?: \w*average\w*)?|per \w+"
)
AFTER = (
    r"^at (?:k|\d+)|^skill\b|\bweighted by|\bas (?:the |sample )*weights?\b"
    r"|\b(?:between|of|on) (?:the )?log(?:arithm|1p|10)?s?\b"
)
EVERYDAY = ("accuracy", "precision", "recall", "gini")
NUMBERS = "one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
UNIT = r"(?:calendar )?((?:business |trading |working )?(?:minute|hour|day|week|month|quarter|year|period|step))s?\b"
COUNT = rf"(?:(\d+|{'|'.join(NUMBERS)})[ -])"


@dataclass(frozen=True)
class NamedMetric:
    name: str
    built_in: Metric | None  # None where it needs a scorer
    higher_is_better: bool
    is_firm: bool = True  # False for an everyday word, such as "with high accuracy"


def sentences(text: str) -> list[str]:
    return [" ".join(part.split()) for part in re.split(r"(?<=[.!?])\s+|\n\s*\n", text)]


def named_metric(goal: str) -> NamedMetric | None:
    """Return the metric that a description names, preferring one that follows a cue such as "evaluated on"."""
    cues = [cue for sentence in sentences(goal) for cue in re.finditer(CUE, sentence)]
    for cue in cues:
        if found := _first_metric(cue["rest"], within=4):
            return found
    for cue in cues:
        phrase = re.split(r"[,(:*`\]]|\.$| (?:between|with|of|on|for|which|and) ", cue["rest"])[0]
        name = " ".join(phrase.split()[:6])
        is_metric = re.search(METRIC_LIKE, name) or re.search(OTHER_METRICS, name.lower())
        if name and (cue["noun"] or cue["verb"]) and (is_metric or (cue["noun"] or "").lower() == "metric"):
            return NamedMetric(name, None, not re.search(r"(?i)loss|error|devia|diverg|dist|[ps]e$", name))
    scoring = [sentence for sentence in sentences(goal) if re.search(SCORING, sentence, re.I)]
    found_all = [
        m for text in (*scoring, *sentences(goal)) if (m := _first_metric(text, text not in scoring))
    ]
    firm = (metric for metric in found_all if metric.name != "accuracy")
    return next(firm, NamedMetric("accuracy", found_all[0].built_in, True, False) if found_all else None)


def _first_metric(text: str, skip_everyday: bool = False, within: int = 10**6) -> NamedMetric | None:
    for before, metric, after in mentions(text):
        qualifier = re.search(rf"\b({BEFORE})$", before) or re.search(AFTER, after)
        is_everyday = skip_everyday and metric.name in EVERYDAY[1:] and not re.match(r"at \d", after)
        if len(before.split()) > within or is_everyday:
            continue
        if metric.name == "average_precision":
            qualifier = qualifier or re.search(r"\bmean$", before)
        if metric.name == "f1" and (average := re.search(r"\b(macro|micro|weighted)\b(?! by)", after)):
            return _first_metric(f"{average[0]} f1")
        # Over several targets, the built-in metrics of probabilities are macro averages already.
        if not qualifier or (qualifier[0].startswith("macro") and metric.needs == "probability"):
            return NamedMetric(metric.name, metric, metric.higher_is_better)
        name = (
            f"{qualifier[0]} {metric.name}" if qualifier.string == before else f"{metric.name} {qualifier[0]}"
        )
        return NamedMetric(name, None, metric.higher_is_better)
    return None


def named_target(goal: str, columns: Sequence[str]) -> str | None:
    """Return the one column that the description asks to predict."""
    for sentence in sentences(goal):
        if verb := re.search(
            r"(?i)\b(predict|forecast|estimate|classify|target( column| variable)?( is|:))\w*", sentence
        ):
            clause = re.split(r"(?i)\b(?:from|using|given|based on|with)\b", sentence[verb.end() :])[0]
            clause = re.sub(r"(?i)\b(each|every|per|by) `\w+`", " ", clause)
            quoted = [c for c in columns if re.search(f"[`'\"*]{re.escape(c)}[`'\"*]", clause, re.I)]
            # Unquoted, it must end the verb's object: not "the topic of the text", or "whether the price rises".
            noun, *_ = re.split(
                r"(?i)\b(?:of|for|in|at|on|over|per|by|whether|if|which|who)\b|[,.:;(]", clause
            )
            plain = (
                [] if " and " in noun else [c for c in columns if re.search(rf"{_phrase(c)}\s*$", noun, re.I)]
            )
            if len(found := quoted or sorted(plain, key=len)[-1:]) == 1:
                return found[0]
    return _defined_target(goal, columns)


def _defined_target(goal: str, columns: Sequence[str]) -> str | None:
    """Return the column that is called the label or, as the only one in quotes, is said to tell an outcome."""
    called = r"(?:is|holds) (?:the|our) (?:target|label|outcome)\b"
    if len(set(re.findall(r"`([^`]+)`", goal))) == 1:
        called += r"|(?:says|tells|indicates|shows|records|marks|is) whether\b"
    found = [c for c in columns if re.search(rf"`{re.escape(c)}` (?:{called})", goal, re.I)]
    return found[0] if len(found) == 1 else None


def named_class(goal: str, classes: Sequence[str]) -> str | None:
    """Return the one class of two that the description is about."""
    about = [s for s in sentences(goal) if re.search(rf"{SCORING}|probabilit|positive", s, re.I)]
    sought = [s for s in sentences(goal) if re.search(r"detect|flag|identify|find|catch|whether", s, re.I)]
    for text in (*about, *sought):
        found = []
        for name in sorted(classes, key=len, reverse=True):  # "not fraud" is no mention of "fraud"
            is_common = len(name) < 3 or name.lower() in ("yes", "true", "false", "positive")
            own = rf"\W?{re.escape(name)}\b\W?"
            explicit = rf"(?:positive (?:class|label)(?: is|:)|(?:of|for)(?: the)? (?:class|label)) {own}"
            explicit += rf"|\b{own} is the positive"
            mention = explicit if is_common else _phrase(name)
            is_denied = re.search(rf"\bnot (?:an? )?(?:{mention})", text, re.I)
            text, count = re.subn(mention, " ", text, flags=re.I)
            found += [other for other in classes if count and (other == name) != bool(is_denied)]
        if len(set(found)) == 1:
            return found[0]
    return None


def stated_horizon(goal: str) -> tuple[int, str] | None:
    """Return how far ahead the description asks to look, such as (8, "week")."""
    patterns = (
        rf"\b(?:next|coming|following|upcoming|horizon(?: of| is|:)?) {COUNT}?{UNIT}",
        rf"\b{COUNT}{UNIT}[ -](?:ahead|into the future|out\b|forecast|horizon)",
        rf"\b{COUNT}?{UNIT} after \S+ (?:\w+ )?ends",
    )
    # In "we meet in the next 2 days. Forecast the next 4 weeks", the request counts.
    texts = sorted(sentences(goal.lower()), key=lambda text: not re.search("forecast|predict", text))
    found = (re.search(pattern, text) for text in texts for pattern in patterns)
    if not (match := next(filter(None, found), None)):
        return (1, "day") if "tomorrow" in goal.lower() else None
    number = match[1] or "1"
    unit = re.sub("trading|working", "business", match[2])
    if more := re.match(rf" (?:and|plus) {COUNT}{UNIT}", match.string[match.end() :]):
        unit += more[0]  # no calendar knows it, so the user is asked
    return NUMBERS.index(number) + 1 if number in NUMBERS else int(number), unit


def stated_end(goal: str) -> str | None:
    """Return the date, as 2024-03-31, up to which the description asks for a forecast."""
    match = re.search(r"(?i)forecast[^.]* (?:through|until|till|up to) (\d{4}-\d\d-\d\d)\b", goal)
    return match[1] if match else None


def asks_for_forecast(goal: str) -> bool:
    return bool(re.search(r"(?i)forecast|time series", goal))


def asks_for_number(goal: str) -> bool:
    if re.search(r"(?i)classif|which (class|category)", goal):
        return False
    return bool(re.search(r"(?i)(?<!logistic )regression|how (many|much|long)|number of|forecast", goal))


def _phrase(name: str) -> str:
    """Return a pattern for a name as whole words, joined by spaces, underscores or hyphens."""
    return r"(?<![^\W_])" + "[ _-]".join(map(re.escape, re.split("[ _-]", name))) + r"(?![^\W_])"
