"""Searches in this process: the real loop, sandbox and git, with a scripted model and no Ray."""

from author import Author

from mars_ray import api
from mars_ray.config import settings_from
from mars_ray.llm.model import Fault, Price, Reply, Usage
from mars_ray.loop.in_process import InProcess
from mars_ray.search.policy import ExtendedPolicy
from mars_ray.threads import in_thread

PRICE = Price(2e-6, 10e-6, 4000)


class ScriptedModel:
    """Calls `answer(system, user)` in a thread. It gives a text, a Reply or a Fault, and may block."""

    def __init__(self, answer, price=PRICE):
        self._answer, self._price = answer, price

    async def price(self, name):
        return self._price

    async def complete(self, call):
        system, user = (
            "\n".join(m.text for m in call.messages if m.role == role) for role in ("system", "user")
        )
        answer = await in_thread(self._answer, system, user)
        if isinstance(answer, Reply | Fault):
            return answer
        return Reply(answer, Usage(call.characters // 4, 0, len(answer) // 4))


def backend(author=None, policy=ExtendedPolicy, price=PRICE):
    return InProcess(lambda settings: ScriptedModel(author or Author(), price), policy)


def search(author, data, run_dir, *more, **options):
    """Run a search, and return its result.json."""
    usual = "llm=local", "resources.slots=2", "budget.time=10m", f"run_dir={run_dir}"
    usual += () if any(each.startswith("search=") for each in more) else ("search=mars",)
    task = (f"task.data={data}", "task.folds=1") if data else ()
    settings = settings_from([*usual, *task, *more])
    return api.start(settings, backend=backend(author, **options)).result


def resume(author, run_dir, *more, **options):
    return api.resume(run_dir, *more, backend=backend(author, **options)).result


def finish(run_dir):
    def no_call(system, user):
        raise SystemExit("the ending called the model")

    return api.finish(run_dir, backend=backend(no_call)).result
