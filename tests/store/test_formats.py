"""A run folder that a release wrote opens in every later one. Never regenerate these archives."""

import json
import tarfile
from pathlib import Path

import pytest
from harness import assert_whole, mars_ray

from mars_ray import api
from mars_ray.report.page import write_report
from mars_ray.store.folder import RunFolder


@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).parents[1].glob("fixtures/format-*.tar.gz")), ids=lambda p: p.name
)
def test_a_stored_run_opens_and_resumes(archive, tmp_path):
    """Each is an offline run. Its task.data is /proc/self/cwd/data, so it finds its data wherever it is unpacked."""
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path, filter="tar")
    run_dir = tmp_path / "run"
    stored, before = json.loads((run_dir / "result.json").read_text()), api.load(run_dir)
    assert stored.items() <= before.result.model_dump(mode="json").items()
    assert before.lessons.num_rows and "main.py" in before.files(stored["best_node"])
    assert write_report(RunFolder(run_dir)).stat().st_size
    mars_ray("resume", run_dir, f"budget.nodes={stored['nodes'] + 1}", cwd=tmp_path)
    nodes = list(assert_whole(run_dir).nodes.values())
    assert [node.commit for node in nodes[:-1]] == before.nodes["commit"].to_pylist() and nodes[-1].score
