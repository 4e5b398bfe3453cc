import pytest
from report.scripted_run import ScriptedRun


@pytest.fixture(autouse=True)
def plain_terminal(monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("COLUMNS", "120")


@pytest.fixture
def run(tmp_path):
    return ScriptedRun(tmp_path / "run")


@pytest.fixture
def searched(tmp_path):
    """Two branches. The winner's line is 1, 3 (buggy), 4 (its repair), 5."""
    run = ScriptedRun(tmp_path / "searched", ago=12, budget={"nodes": 6}).prepare()
    run.call("idea", usd=0.25)
    run.call("improve", usd=1.0, tokens=5000)
    run.reflect(run.node(0.7, plan="Logistic regression."), "Scale the features.")
    run.node(0.6, cited=["S1"])
    run.node(None, 1, plan="Add the age.", cited=["S1"], log="Traceback\nKeyError: 'age'\n")
    run.reflect(run.node(0.8, 3), parent_interval=(0.05, 0.15), interval=(9, 10))
    run.reflect(run.node(0.81, 4, plan="More trees."), parent_interval=(-0.01, 0.03))
    run.node(0.55, 2)
    return run
