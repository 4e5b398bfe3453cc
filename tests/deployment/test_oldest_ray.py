"""Searches under the oldest release of Ray that is claimed."""

import subprocess
import sys

import psutil
import pytest
from author import Author
from deployment.ray_cluster import Cluster
from harness import assert_whole, events, family, finish, quick, started, table, wait_until
from model_server import ModelServer

pytestmark = pytest.mark.slow


def test_a_private_ray_stays_on_loopback_and_needs_its_token(oldest_ray, data, run_dir):
    with (
        ModelServer(Author(seconds=1)) as server,
        started(*quick(server, data, run_dir, "budget.nodes=4"), env=oldest_ray) as process,
    ):
        wait_until(lambda: events(run_dir, "prepared"))
        (gcs,) = (each for each in family(process) if each.name() == "gcs_server")
        assert gcs.exe().startswith(oldest_ray["PYTHONPATH"].split(":")[0])
        assert gcs.environ()["RAY_AUTH_MODE"] == "token"
        pids = {each.pid for each in family(process)}
        listening = {c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in pids}
        assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
        assert finish(process).stderr == ""
    assert len(assert_whole(run_dir).nodes) == 4


def test_a_cluster_is_joined_and_a_machine_without_the_solutions_python_is_left_out(
    oldest_ray, data, run_dir
):
    with Cluster() as cluster, ModelServer(Author(seconds=1)) as server:
        cluster.env |= oldest_ray
        subprocess.run(
            [sys.executable, "-m", "venv", "--without-pip", env := cluster.root / "env"], check=True
        )
        cluster.start_head()
        worker = cluster.add_worker()
        more = (
            f"resources.address={cluster.address}",
            f"execution.python={env}/bin/python",
            "resources.gpus=1",
        )
        more += "resources.slots=4", "budget.nodes=24"
        with started(*quick(server, data, run_dir, *more), env=cluster.env) as process:
            wait_until(lambda: events(run_dir, "prepared"))
            cluster.add_worker(env)
            assert "will not be used" in finish(process).stdout
    assert assert_whole(run_dir).best and {node["machine"] for node in table(run_dir)} == {worker.name}
