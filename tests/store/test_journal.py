import pytest

from mars_ray.errors import InputError
from mars_ray.store import events as e
from mars_ray.store.folder import RunFolder
from mars_ray.store.journal import encode

SETTINGS = {"task": {}, "llm": {"model": "m"}, "run_dir": "/run"}


def folder_with(tmp_path, *lines):
    (tmp_path / "journal.jsonl").write_bytes(b"".join(lines))
    return RunFolder(tmp_path)


def start(**fields):
    return encode(e.Started(settings=SETTINGS, time=100, **fields))


def call(**fields):
    return e.CallStarted(
        role="idea", model="m", stable_characters=1, characters=2, usd=0.5, tokens=9, **fields
    )


def test_a_line_cut_at_any_byte_is_left_out(tmp_path):
    last = encode(e.Notice(text="naïve\nline"))
    for size in range(len(last) + 1):
        notices = folder_with(tmp_path, start(), last[:size]).load().notices
        assert [notice.text for notice in notices] == (["naïve\nline"] if size == len(last) else [])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            [start(), encode(e.SlotsChanged(slots=2)).replace(b'"slots":2', b'"slots":3')],
            "line 2: its checksum",
        ),
        ([start(), b"\0\0\0\n", encode(e.Tick())], "line 2"),
        ([start(), encode(e.CallEnded(call="missing", outcome="accepted"))], "line 2: it does not follow"),
        ([start(format=3)], "has format 3"),
        ([encode(e.Tick())], "line 1"),
        ([], "holds no run"),
    ],
)
def test_other_damage_is_named(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        folder_with(tmp_path, *lines).load()


def test_slots_do_not_outlast_a_kill(tmp_path):
    budget = folder_with(tmp_path, start()).load().settings.budget
    later = [
        e.SlotsChanged(slots=2),
        e.Tick(elapsed=30),
        e.Resumed(elapsed=34, budget=budget),
        e.Tick(elapsed=35),
    ]
    state = folder_with(tmp_path, start(), *map(encode, later)).load()
    assert (state.seconds, state.slot_seconds) == (35, 60)


def test_a_call_costs_its_estimate_until_its_end_is_known(tmp_path):
    answered, refused, lost = call(), call(), call()
    ends = (
        e.CallEnded(call=answered.key, outcome="accepted", usd=2),
        e.CallEnded(call=refused.key, outcome="fault"),
    )
    spending = folder_with(tmp_path, start(), *map(encode, (answered, refused, lost, *ends))).load().spending
    assert (spending.usd, spending.unanswered_usd) == (2.5, 0.5)
