"""`llm=offline`: a rule-based author, not a language model. It reads the typed request, never the prompt."""

from pydantic import BaseModel

from mars_ray.llm import requests
from mars_ray.llm.model import Fault, Price, Prompt, Reply
from mars_ray.llm.offline import changes, drafts, reflection
from mars_ray.llm.requests import Request
from mars_ray.problem.facts import TaskFacts
from mars_ray.settings import LlmSettings

FILE_COLUMN = "holds the path of each row's"  # how TaskFacts.contents says that the data is in files


class OfflineModel:
    def __init__(self, settings: LlmSettings) -> None:
        pass

    def price(self, name: str) -> Price | None:
        return Price(0.0, 0.0, 0)

    async def complete(self, request: Request, prompt: Prompt) -> Reply | Fault:
        answer = _answer(request)
        if isinstance(answer, Fault):
            return answer
        return Reply(answer.model_dump_json() if isinstance(answer, BaseModel) else answer, usd=0.0)

    async def ping(self, name: str) -> Reply | Fault:
        return Reply("OK", usd=0.0)


def _answer(request: Request) -> str | BaseModel | Fault:
    match request:
        case requests.Decide():
            return request.guess
        case requests.WriteScorer():
            return _no_rules(f"scoring by {request.decisions.metric!r}. Set task.metric or task.scorer")
        case requests.WriteSplitter():
            return _no_rules("splitting data in this layout")
        case requests.Improve():
            return changes.improve(request)
        case requests.Debug():
            return changes.debug(request)
        case requests.ReadLog():
            return reflection.read_log(request)
        case requests.LearnFromSolution():
            return reflection.learn_from_solution(request)
        case requests.LearnFromRepair():
            return reflection.learn_from_repair(request)
        case requests.Review():
            return reflection.review(request)
        case requests.Explore():
            return _cannot_draft(request.context.task) or drafts.explore(request)
        case requests.ListFamilies():
            return _cannot_draft(request.context.task) or drafts.list_families(request)
        case requests.ProposeIdea():
            return _cannot_draft(request.context.task) or drafts.propose_idea(request)
        case requests.Decompose():
            return _cannot_draft(request.context.task) or drafts.decompose(request)
        case requests.WriteModule():
            return _cannot_draft(request.context.task) or drafts.write_module(request)
        case requests.WriteCheck():
            return _cannot_draft(request.context.task) or drafts.write_check(request)
        case requests.WriteMain():
            return _cannot_draft(request.context.task) or drafts.write_main(request)
    return _no_rules(f"the {request.role} role")


def _cannot_draft(task: TaskFacts) -> Fault | None:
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
