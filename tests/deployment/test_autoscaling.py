"""cluster.yaml, and a search that starts with no workers under Ray's own autoscaler."""

import json
import subprocess

import pytest
import yaml
from author import Author, write_task
from deployment.ray_cluster import CHECKOUT, OBJECT_STORE, Cluster
from harness import assert_whole, events, finish, mars_ray, started, wait_until
from model_server import ModelServer
from ray.autoscaler._private.util import prepare_config, validate_config

from mars_ray.cluster.machines import Shape, choose_shape
from mars_ray.cluster.reminders import Reminders, likely_cause
from mars_ray.config import settings_from

FAKE_HEAD = "f" * 51 + "00000"  # the id that Ray's fake provider expects


def test_the_launcher_file_is_valid_and_closed():
    config = prepare_config(yaml.safe_load((CHECKOUT / "cluster.yaml").read_text()))
    validate_config(config)
    start = " ".join(config["head_start_ray_commands"])
    assert config["auth_mode"] == "token" and "--dashboard-host=127.0.0.1" in start
    assert "keys.env" in start and "keys.env" not in str(
        [config["file_mounts"], config["worker_start_ray_commands"]]
    )
    assert all((CHECKOUT / path).exists() for path in config["file_mounts"].values())
    disks = [
        disk for kind in config["available_node_types"].values() for disk in kind["node_config"]["disks"]
    ]
    fast = [
        f"zones/{config['provider']['availability_zone']}/diskTypes/pd-{name}" for name in ("ssd", "balanced")
    ]
    assert all(disk["initializeParams"]["diskType"] in fast for disk in disks)
    commands = config["worker_setup_commands"]
    assert all("noninteractive" in each for each in commands if "install -y" in each)
    assert "UV_COMPILE_BYTECODE=1" in "".join(commands) and not subprocess.call(
        ["bash", "-nc", "\n".join(commands)]
    )
    head, *workers = (kind["resources"] for kind in config["available_node_types"].values())
    for preset, slots in {
        "auto": [0, 1, 2],
        "a100": [0, 1, 2],
        "mars_plus": [0, 0, 1],
        "cpu": [0, 3, 6],
    }.items():
        shape = choose_shape(settings_from([f"resources={preset}"]), [head], workers, local=False)
        assert [shape.fit(machine) for machine in (head, *workers)] == slots


def test_a_request_is_not_refused_where_the_autoscalers_machines_are_unknown():
    assert choose_shape(settings_from(["resources=mars_plus"]), [{}], None, local=False).gpus == 2


def test_a_day_without_a_machine_is_mentioned_at_least_every_ten_minutes_with_its_likely_cause():
    now, heard, shape = 0, {}, Shape(1, 2)
    reminders = Reminders(lambda text: heard.update({now: text}), lambda: now)
    while now < 86400:
        reminders.no_machine(shape, [{"CPU": 24, "GPU": 2}])
        now += 2
    assert list(heard)[:8] == [0, 30, 60, 120, 240, 480, 960, 1560] and len(heard) == 149
    assert "1 CPU and 2 GPU after 8 minutes" in heard[480] and "GPU quota" in heard[480]
    assert "KubeRay" in likely_cause(shape, None) and "ray start" in likely_cause(shape, [])


@pytest.mark.slow
def test_a_run_and_a_check_say_that_no_machine_came(data, run_dir):
    with Cluster() as cluster:
        start_autoscaling_head(cluster, most=0)
        settings = "llm=offline", f"resources.address={cluster.address}", f"task.data={data}"
        with started("check", *settings, "budget.time=8s", env=cluster.env) as check:
            shown = mars_ray(
                "run", *settings, f"run_dir={run_dir}", "budget.time=50s", status=1, env=cluster.env
            )
            assert "became ready" in (checked := finish(check, 1).stdout) and "GPU quota" in checked
    assert "GPU quota" in shown.stdout and "No machine was ready" in shown.stdout


def start_autoscaling_head(cluster, most=2):
    """The fake provider starts its machines on this host."""
    resources = {"CPU": 1, "GPU": 1, "object_store_memory": OBJECT_STORE}
    config = {
        "cluster_name": "test",
        "provider": {
            "type": "external",  # as "fake_multinode" it needs a file that Ray's wheel lacks
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": cluster.address,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "max_workers": most,
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
        "auth": {},
        "docker": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "idle_timeout_minutes": 5,
    }
    stages = "initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"
    (cluster.root / "fake.yaml").write_text(
        json.dumps(config | {f"{stage}_commands": [] for stage in stages})
    )
    env = {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD,
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    }
    cluster.start_head("--include-dashboard=false", "--autoscaling-config=~/fake.yaml", env=env)


@pytest.mark.slow
def test_a_search_brings_up_gpu_workers_from_none(tmp_path):
    data, run_dir, gate = write_task(tmp_path / "data"), tmp_path / "run", tmp_path / "gate/open"
    gate.parent.mkdir()
    author = Author(extra=f"while not os.path.exists('{gate}'): time.sleep(0.05)")
    with Cluster() as cluster, ModelServer(author) as server:
        start_autoscaling_head(cluster)
        places = f"task.data={data}", f"run_dir={run_dir}", f"execution.read=[{gate.parent}]"
        joined = (
            "llm=local",
            "search=mars",
            f"llm.api_base={server.url}",
            f"resources.address={cluster.address}",
        )
        short = (
            "budget.time=10m",
            "budget.nodes=4",
            "task.folds=1",
            "search.modular=false",
            "ending.rerun=false",
        )
        with started("run", *places, *joined, *short, env=cluster.env) as run:
            # One solution holds the first machine, so only a second one's wait can bring up another.
            wait_until(lambda: len(events(run_dir, "slots")) == 2 or run.poll() is not None)
            gate.touch()
            output = finish(run)
    assert "Waiting for the autoscaler to add a machine with 1 CPU and 1 GPU" in output.stdout
    assert [event["slots"] for event in events(run_dir, "slots")] == [1, 2]
    assert [node.gpu_ids for node in assert_whole(run_dir).nodes.values()] == [["0"]] * 4
