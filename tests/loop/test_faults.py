"""Whatever the model or the engine does wrong, work in flight finishes and the ending runs."""

import time

import pytest
from author import Author, role_of
from harness import assert_whole, events, notices, wait_until
from scripted import resume, search

from mars_ray.errors import InputError
from mars_ray.llm.model import Fault, Price, Reply, Usage
from mars_ray.loop import asking, calls, pacing
from mars_ray.loop.reflection import Reflection
from mars_ray.loop.search import Search

RERUN = ("rerun", "blend_rerun")


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """test_waiting.py has the real ones, in virtual time."""
    for module in (asking, calls):
        monkeypatch.setattr(module, "backoff", lambda failures: 0.001)
    monkeypatch.setattr(pacing, "LONGEST_PAUSE", 0.01)


class Spell(Author):
    """Answers `fault` to this many calls in a row, from the first of a role on."""

    def __init__(self, fault, length, role="improve", **options):
        super().__init__(**options)
        self.fault, self.left, self.role, self.begun = fault, length, role, False

    def __call__(self, system, user):
        self.begun |= role_of(user) == self.role
        if self.begun and self.left > 0:
            self.left -= 1
            return self.fault(user) if callable(self.fault) else self.fault
        return super().__call__(system, user)


def test_a_dead_key_lets_running_jobs_finish_and_the_ending_run(data, run_dir):
    class Revoked(Spell):
        def main(self, user):
            self.seconds = 0 if len(self.asked("main")) == 1 else 1.5
            return super().main(user)

        def __call__(self, system, user):
            if role_of(user) == "improve":
                wait_until(lambda: len(self.asked("main")) == 2)
            return super().__call__(system, user)

    result = search(Revoked(Fault("fatal", "Incorrect API key"), 999), data, run_dir)
    assert (result.stop_reason, result.valid_nodes) == (
        "model",
        2,
    ) and "Incorrect API key" in result.stop_detail
    assert result.submission_source in RERUN and assert_whole(run_dir)
    assert resume(Author(), run_dir, "budget.nodes=3").valid_nodes == 3


def test_a_key_that_is_dead_on_resume_still_gets_the_ending(data, run_dir):
    search(Author(), data, run_dir, "budget.nodes=1", "llm.roles.review=small", "ending.rerun=false")
    result = resume(lambda *_: Fault("fatal", "Incorrect API key"), run_dir, "budget.nodes=2")
    assert (result.stop_reason, result.submission_nodes) == ("model", {1: 1}) and assert_whole(run_dir)


@pytest.mark.parametrize(
    "fault", [Fault("unknown", "Teapot."), Fault("refused", "Policy."), lambda user: 1 / 0]
)
def test_an_odd_error_costs_one_expansion(data, run_dir, fault):
    result = search(
        Spell(fault, 1), data, run_dir, "budget.nodes=3", "search.max_in_flight=1", "memory.k_m=0"
    )
    assert (result.stop_reason, result.valid_nodes) == ("nodes", 3) and result.submission_source in RERUN
    (dropped,) = events(run_dir, "expansion_ended")
    assert "The model did not take the improve prompt" in dropped["reason"]


def test_empty_replies_are_mentioned_once(data, run_dir):
    assert search(Spell("", 2), data, run_dir, "budget.nodes=3", "memory.k_m=0").valid_nodes == 3
    assert notices(run_dir).count("is sending empty replies") == 1


def test_an_odd_error_from_a_model_that_never_answered_stops_the_run(data, run_dir):
    result = search(lambda *_: Fault("unknown", "No such model."), data, run_dir)
    assert (result.stop_reason, result.stop_detail) == ("model", "No such model.")
    assert len(events(run_dir, "call_started")) == 1


def duplicate(user):
    return "Again.\n" + Author().set_slope(user, "1.5 # once more") if role_of(user) == "improve" else "No."


@pytest.mark.parametrize(
    ("fault", "role"),
    [("", "improve"), ("", "idea"), (Fault("unknown", "Teapot."), "idea"), (duplicate, "improve")],
)
def test_a_bad_spell_is_waited_out(data, run_dir, fault, role):
    length = 60 if isinstance(fault, Fault) else 200
    result = search(author := Spell(fault, length, role), data, run_dir, "budget.nodes=5", "memory.k_m=0")
    assert author.left <= 0 and (result.stop_reason, result.valid_nodes) == ("nodes", 5)
    assert "slows down" in notices(run_dir)


def test_a_model_that_never_wrote_a_solution_ends_the_run_with_a_diagnosis(data, run_dir):
    result = search(lambda *_: "I would rather not.", data, run_dir, price=None)
    assert result.stop_reason == "useless" and "no usable decompose reply" in result.stop_detail
    assert "by rule alone" in notices(run_dir) and "No price is known" in notices(run_dir)
    assert not (run_dir / "submission.csv").exists() and assert_whole(run_dir).best is None


def test_a_quota_is_waited_for_unless_it_resets_after_the_deadline(data, run_dir):
    result = search(Spell(Fault("transient", "Daily quota.", 0.5), 1), data, run_dir, "budget.nodes=4")
    assert result.valid_nodes == 4 and not events(run_dir, "expansion_ended")
    result = resume(Spell(Fault("transient", "Daily quota.", 3600), 99), run_dir, "budget.nodes=9")
    assert result.stop_reason == "model" and "past the deadline" in result.stop_detail
    assert result.submission_source in RERUN


@pytest.mark.parametrize(
    ("method", "reason"), [(Reflection._findings, "nodes"), (Search._start_expansions, "error")]
)
def test_an_error_in_the_engine_does_not_cost_the_ending(data, run_dir, monkeypatch, method, reason):
    async def failing(self, *args):
        assert not events(run_dir, "node"), "a bug"
        return await method(self, *args)

    owner = Reflection if reason == "nodes" else Search
    monkeypatch.setattr(owner, method.__name__, failing)
    result = search(Author(), data, run_dir, "budget.nodes=3")
    assert result.stop_reason == reason and "a bug" in notices(run_dir) + result.stop_detail
    assert result.submission_source in RERUN and assert_whole(run_dir)


def test_one_oversized_prompt_strips_nothing_from_later_ones(data, run_dir):
    class Once(Author):
        def improve(self, user):
            return Fault("too_long", "Too long.") if len(self.asked("improve")) < 3 else super().improve(user)

        def __call__(self, system, user):
            if role_of(user) == "improve":
                analysed.append("Analysis of the training data" in system)
                time.sleep(0.05)  # for the last node's lesson
            return super().__call__(system, user)

    analysed = []
    search(author := Once(), data, run_dir, "budget.nodes=6", "search.max_in_flight=1", "search.n_s=9")
    assert analysed == [True, False, False, True, True, True, True] and "- S1:" in author.asked("improve")[-1]


def test_many_slots_do_not_spread_the_money_over_half_written_drafts(data, run_dir):
    class Wordy(Author):
        def __call__(self, system, user):
            return Reply(super().__call__(system, user), Usage(5000, 0, 9000))

    price = Price(4e-6, 20e-6, 32_000)  # 20 cents a call, and a dollar a draft
    result = search(Wordy(), data, run_dir, "resources.slots=32", "budget.usd=25", price=price)
    assert result.stop_reason == "usd" and 23 < result.cost_usd <= 25
    assert result.valid_nodes >= 15 and result.cost_unexecuted_usd < 2.5


def test_calls_that_are_cut_off_use_up_the_budget(data, run_dir):
    dropped = Fault("transient", "The connection dropped.", maybe_billed=True)
    result = search(author := Spell(dropped, 999), data, run_dir, "budget.usd=0.5", "search.max_in_flight=1")
    assert result.stop_reason == "usd" and result.submission_source in RERUN
    assert 999 - author.left <= 50 and 0.4 < result.cost_unanswered_usd < result.cost_usd <= 0.5


def test_a_hosted_model_with_no_price_is_refused_unless_it_reports_costs(data, run_dir, monkeypatch):
    class Reporting(Author):
        def __call__(self, system, user):
            return Reply(super().__call__(system, user), Usage(1000, 0, 1000, usd=0.01))

    monkeypatch.setenv("OPENROUTER_API_KEY", "key")
    more = "llm.model=openrouter/a/b", "llm.api_base=null", "budget.usd=0.2"
    with pytest.raises(InputError, match="No price is known for openrouter/a/b"):
        search(Author(), data, run_dir, *more, price=None)
    result = search(author := Reporting(), data, run_dir, *more, price=None)
    assert result.stop_reason == "usd" and result.valid_nodes and not result.unpriced_tokens
    assert result.cost_usd == pytest.approx(0.01 * len(author.prompts)) and result.cost_usd <= 0.2
    local = search(Reporting(), data, run_dir.with_name("gateway"), "budget.usd=0.2", price=None)
    assert local.stop_reason == "usd" and local.cost_usd <= 0.2 and not local.unpriced_tokens
