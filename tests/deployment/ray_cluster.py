"""A real Ray cluster on this machine: loopback only, token auth, logical GPUs.

ray.cluster_utils is not used: it cannot give a machine its own files, and its AutoscalingCluster runs
`ray stop`, which ends every Ray on the host.
"""

import contextlib
import functools
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from harness import PATIENCE, family

from mars_ray.execution import gpus

RAY = Path(sys.executable).with_name("ray")
CHECKOUT = Path(__file__).parents[2]
OBJECT_STORE = 80 * 2**20
# `ray start --address` refuses to stay on loopback.
WORKER = f"""
import os, signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
params = RayParams(
    gcs_address=sys.argv[1], num_cpus=4, num_gpus=2, object_store_memory={OBJECT_STORE},
    min_worker_port=0, max_worker_port=0, dashboard_agent_listen_port=0, include_log_monitor=False,
    temp_dir=os.environ["TMPDIR"],  # in the head's, it would unpack a job's folder over the one in use
)
print(Node(params, head=False).node_id, flush=True)
signal.pause()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@functools.cache
def can_mount():
    """Whether a process can be given its own view of the files."""
    return bool(shutil.which("bwrap")) and not subprocess.call(["bwrap", "--dev-bind", "/", "/", "true"])


def kill(process):
    for member in [*family(process), process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


class Cluster(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        if gpus.present():
            pytest.skip("solutions could not use this machine's real GPUs, so its workers would be refused")
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))  # short, for sockets
        # Without this file in HOME, Ray asks cloud metadata addresses.
        (self.root / "ray_bootstrap_config.yaml").write_text("{}")
        self.head_only = self.root / "head"  # workers see it empty
        self.head_only.mkdir()
        self.workers = []
        self.port, self.dashboard = free_port(), free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.env = {
            "HOME": str(self.root),
            "PATH": f"{RAY.parent}:{os.environ['PATH']}",
            "RAY_TMPDIR": str(self.root),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",  # at the default of 15, workers starve on a busy host
            "RAY_health_check_period_ms": "200",
            "RAY_health_check_initial_delay_ms": "200",
        }

    def start_head(self, *options, env=None):
        """It has no CPU to offer, as in cluster.yaml."""
        ports = f"--port={self.port}", f"--dashboard-port={self.dashboard}"
        ports += f"--dashboard-agent-listen-port={free_port()}", "--min-worker-port=0", "--max-worker-port=0"
        ports += (f"--ray-client-server-port={free_port()}",)
        sizes = "--num-cpus=0", "--num-gpus=0", f"--object-store-memory={OBJECT_STORE}"
        command = [RAY, "start", "--head", "--block", *ports, *sizes, *options]
        self.head = self._start(command, {"PYTHONUNBUFFERED": "1"} | (env or {}))
        assert any("--block" in line for line in self.head.stdout), "the head did not start"

    def add_worker(self, *hidden):
        """It has four CPUs, two GPUs and a temporary folder of its own."""
        masks = [word for folder in (self.head_only, *hidden) for word in ("--tmpfs", folder)]
        hide = ["bwrap", "--dev-bind", "/", "/", *masks] if can_mount() else []
        tmp = Path(tempfile.mkdtemp(dir=self.root))
        process = self._start([*hide, sys.executable, "-c", WORKER, self.address], {"TMPDIR": str(tmp)})
        name = f"{socket.gethostname()}/{process.stdout.readline()[:8]}"
        self.workers.append(SimpleNamespace(name=name, tmp=tmp, process=process))
        return self.workers[-1]

    def kill_worker(self, worker):
        self.workers.remove(worker)
        kill(worker.process)

    def job(self, *arguments, status=0):
        """`ray job ...`, typed in the checkout."""
        env = self.env | {"RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{self.dashboard}"}
        command = [RAY, "job", *map(str, arguments)]
        done = subprocess.run(
            command, env=env, cwd=CHECKOUT, capture_output=True, text=True, timeout=PATIENCE
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def _start(self, command, env):
        process = subprocess.Popen(
            command, env=self.env | env, cwd=self.root, stdout=subprocess.PIPE, text=True
        )
        self.callback(kill, process)
        return process
