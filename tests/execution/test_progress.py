import time

import pytest

from mars_ray.execution import launcher
from mars_ray.execution.job import Job

pytestmark = pytest.mark.parametrize("kind", ["bubblewrap", "landlock"], indirect=True)


def shell(script):
    return Job({}, ("sh", "-c", script), 30)


def test_a_stopped_job_keeps_its_log_and_files(box):
    job = shell("echo 1 > weights; echo warning >&2; printf 'epoch 1\\nepoch 2\\n\\n'; sleep 600")
    outcome = box.sandbox.execute(job, box.scratch / "job", lambda progress: progress.line != "epoch 2")
    assert (outcome.end, outcome.exit_code, outcome.last_line) == ("stopped", 137, "epoch 2")
    assert "warning" in outcome.log and "epoch 1" in outcome.log
    assert (box.scratch / "job/weights").read_text() == "1\n"
    assert box.execute(shell("echo next")).log == "next\n"


@pytest.mark.parametrize("script", ["printf %0400d 0; sleep 600", "yes $(printf %0400d 0)"])
def test_progress_comes_ten_times_a_second_whether_a_job_is_quiet_or_loud(box, script):
    seen = []

    def keep_going(progress):
        seen.append(progress)
        return progress.seconds < 0.8

    outcome = box.sandbox.execute(shell(script), box.scratch / "job", keep_going)
    assert outcome.end == "stopped" and 4 <= len(seen) <= 8
    assert max(progress.line for progress in seen) == "0" * 300


def test_a_jump_of_the_clock_does_not_change_a_duration(make, monkeypatch, tmp_path):
    """The supervisor's wall clock gains an hour once the job is under way."""
    jumped = tmp_path / "jumped"
    clock = f"import os, time\ntime.time = lambda now=time.time: now() + 3600 * os.path.exists('{jumped}')"
    monkeypatch.setattr(launcher, "START", clock + launcher.START)

    def keep_going(progress):
        if progress.line and progress.seconds > 0.2:
            jumped.touch()
            (tmp_path / "scratch/job/end").touch()
        return True

    job = shell("echo begun; sleep 0.2; until [ -e end ]; do sleep 0.01; done")
    outcome = make().sandbox.execute(job, tmp_path / "scratch/job", keep_going)
    assert outcome.end == "exited" and outcome.ended > time.time() + 3500
    assert 0.2 <= outcome.ended - outcome.started < 30
