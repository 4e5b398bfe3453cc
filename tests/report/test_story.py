import base64
import gzip
import json
import random
import shutil

import pytest

from mars_ray.report.details import details
from mars_ray.report.story import ancestry, rates, story


def unpack(item):
    return json.loads(gzip.decompress(base64.b64decode(item)))


def test_the_story_measures_each_change_against_the_valid_node_before_it(searched):
    state = searched.folder.load()
    assert [(s.node.id, s.expansion.plan, s.effect, s.interval, s.verdict) for s in story(state)] == [
        (1, "Logistic regression.", None, None, None),
        (4, "Add the age.", pytest.approx(0.1), (0.05, 0.15), "better"),
        (5, "More trees.", pytest.approx(0.01), (-0.01, 0.03), "within noise"),
    ]
    assert ancestry(state, state.best) == [1, 3, 4, 5]


def test_verdicts_follow_the_metrics_direction_and_need_an_interval(run):
    run.prepare(higher_is_better=False, baseline=9).node(5)
    run.reflect(run.node(6, 1), parent_interval=(0.5, 1.5))
    run.reflect(run.node(4, 2), parent_interval=(-3, -1))
    run.node(3, run.node(4, 3))
    assert [step.verdict for step in story(run.folder.load())] == [None, "worse", "better", "no change", None]


def test_the_three_rates(searched):
    assert [(rate.part, rate.whole) for rate in rates(searched.folder.load())] == [(3, 6), (2, 6), (1, 2)]


def test_details_stay_in_their_room_and_keep_the_winners_line(run):
    noise = random.Random(0)
    run.prepare()
    for score in (0.6, 0.6, 0.6, 0.6, 0.6, 0.9):
        log = f"first\n{noise.randbytes(50_000).hex()}\nlast"
        run.node(score, files={"main.py": noise.randbytes(3000).hex()}, log=log)
    held = details(run.folder, run.folder.load(), room=20_000)
    assert sum(len(item) for part in held.values() for item in part.values()) <= 20_000
    assert list(held["code"]) == [6, 1, 2]
    log = unpack(held["logs"][6])
    assert log.startswith("first\n") and "bytes left out" in log and log.endswith("\nlast")


def test_a_folder_with_only_its_journal_still_gives_the_plans(searched):
    shutil.rmtree(searched.folder.solutions)
    shutil.rmtree(searched.folder.path / "nodes")
    held = details(searched.folder, searched.folder.load())
    winner = unpack(held["code"][5])
    assert (winner["plan"], winner["diff"], held["logs"]) == ("More trees.", None, {})
