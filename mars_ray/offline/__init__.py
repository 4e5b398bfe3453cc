"""`llm=offline`: a rule-based author, not a language model. It reads the typed request, never the prompt."""

from pydantic import BaseModel

from mars_ray.llm.model import Call, Fault, Price, Reply, Usage
from mars_ray.loop.prompts import (
    Explore,
    LearnFromRepair,
    LearnFromSolution,
    ListFamilies,
    ReadLog,
    Review,
)
from mars_ray.offline import changes, drafts, reflection
from mars_ray.operators.debug import Debug
from mars_ray.operators.draft import (
    Decompose,
    Draft,
    ProposeIdea,
    WriteCheck,
    WriteMain,
    WriteModule,
)
from mars_ray.operators.improve import Improve
from mars_ray.operators.merge import Merge
from mars_ray.problem.data.prompts import Decide, WriteLayout, WriteScorer
from mars_ray.problem.facts import TaskFacts
from mars_ray.settings import LlmSettings

FILE_COLUMN = "holds the path of each row's"  # how TaskFacts.contents says that the data is in files


class OfflineModel:
    def __init__(self, settings: LlmSettings) -> None:
        pass

    async def price(self, name: str) -> Price | None:
        return Price(0.0, 0.0, 0)

    async def complete(self, call: Call) -> Reply | Fault:
        answer = _answer(call.request)
        if isinstance(answer, Fault):
            return answer
        return Reply(answer.model_dump_json() if isinstance(answer, BaseModel) else answer, Usage(usd=0.0))


def _answer(request: object) -> str | BaseModel | Fault:
    match request:
        case None:  # a ping
            return "OK"
        case Decide():
            return request.guess.model_copy(update={"needs_script": False})
        case WriteScorer():
            metric, why = request.decisions.metric, request.decisions.reason.split(". ")[0]
            return _no_rules(f"scoring by {metric!r} ({why}). Set task.metric or task.scorer")
        case WriteLayout():
            return "UNCLEAR: " + _no_rules("data in this layout").message
        case Improve():
            reply = changes.merge(request) if isinstance(request, Merge) else changes.improve(request)
            return reply or _no_rules("code with no named number that may be changed")
        case Debug():
            return changes.debug(request)
        case ReadLog():
            return reflection.read_log(request)
        case LearnFromSolution():
            return reflection.learn_from_solution(request)
        case LearnFromRepair():
            return reflection.learn_from_repair(request)
        case Review():
            return reflection.review(request)
        case Explore():
            return cannot_draft(request.context.task) or drafts.explore(request)
        case ListFamilies():
            return cannot_draft(request.context.task) or drafts.list_families(request)
        case Draft():
            return cannot_draft(request.context.task) or drafts.draft(request)
        case ProposeIdea():
            return cannot_draft(request.context.task) or drafts.propose_idea(request)
        case Decompose():
            return cannot_draft(request.context.task) or drafts.decompose(request)
        case WriteModule():
            return cannot_draft(request.context.task) or drafts.write_module(request)
        case WriteCheck():
            return cannot_draft(request.context.task) or drafts.write_check(request)
        case WriteMain():
            return cannot_draft(request.context.task) or drafts.write_main(request)
    return _no_rules(f"{type(request).__name__} requests")


def cannot_draft(task: TaskFacts) -> Fault | None:
    if task.layout is None or task.layout.prediction == "other":
        return _no_rules("this kind of task")
    if FILE_COLUMN in task.contents:
        return _no_rules("images, audio or other data with a file per row")
    return None


def _no_rules(subject: str) -> Fault:
    return Fault(
        "fatal",
        f"The offline model has no rules for {subject}. It is a rule-based author for tables and text. "
        "For more, use a language model: llm=gemini, openai, anthropic or local.",
    )
