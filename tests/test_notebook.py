"""The Python API in a real Jupyter kernel."""

import sys

import pytest
from harness import PATIENCE, assert_whole, events
from jupyter_client.manager import KernelManager

SETUP = """
import numpy as np, pandas as pd
from mars_ray import api
chance = np.random.default_rng(0)
rows = pd.DataFrame({"x": chance.normal(size=300), "<b>kind": chance.choice(["a", "b"], 300)})
rows["<i>y"] = 2 * rows.x + chance.normal(size=300)
rows = rows[rows.x > -2]
"""


@pytest.fixture
def kernel(tmp_path):
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"), connection_file=str(tmp_path / "k.json"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=tmp_path)
    (client := manager.client()).start_channels()
    client.wait_for_ready(PATIENCE)

    def run(code, interrupt_at=None):
        """Returns what the cell printed, and its value by media type."""
        printed, value = [], {}

        def note(message):
            content = message["content"]
            value.update(content.get("data", {}))
            printed.append(content.get("text", "") if message["msg_type"] == "stream" else "")
            if interrupt_at and interrupt_at in printed[-1]:
                manager.interrupt_kernel()

        reply = client.execute_interactive(code, output_hook=note, timeout=PATIENCE)["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return "".join(printed), value

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_cell_searches_a_frame_shows_progress_and_can_be_interrupted(kernel, run_dir):
    kernel(SETUP)
    settings = '"llm=offline", "task.target=<i>y", "task.folds=1", "run_dir=run"'
    printed, value = kernel(f"api.run({settings}, data=rows)", interrupt_at="Node 1 ")
    assert (
        "\x1b" not in printed
        and "it was interrupted" in value["text/html"]
        and "Best rmse" in value["text/plain"]
    )
    assert assert_whole(run_dir).stopped.reason == "signal"
    assert events(run_dir, "prepared")[0]["task"]["layout"]["targets"] == ["<i>y"]
    _, value = kernel("run = api.finish('run'); run")
    assert "Final rmse" in value["text/html"] and "<i>" not in value["text/html"]
    _, value = kernel("run.predict(rows[['x', '<b>kind']])['<i>y'].corr(rows.x) > 0.9")
    assert "True" in value["text/plain"]
