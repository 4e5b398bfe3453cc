"""Starting a private Ray, or joining a cluster."""

import importlib
import logging
import math
import os
import secrets
import shutil
import site
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import psutil
import ray
from ray._private import ray_constants
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mars_ray.errors import InputError, Stop
from mars_ray.execution.capacity import capacity
from mars_ray.settings import JOB, ResourceSettings

OBJECT_STORE = 512 * 2**20  # only code and predictions pass through it, and containers have little /dev/shm
START_TRIES = 3
# A private Ray uses no usage server, autoscaler or log forwarder, and has no option to leave them out.
UNUSED_HELPERS = ("dashboard.py", "monitor.py", "log_monitor.py")
_TOKEN = secrets.token_hex(32)  # Ray reads it once in a process, so the runs of a sweep share it


def cluster_address(resources: ResourceSettings) -> str | None:
    """Return the address of the cluster to join, or None for a private Ray on this machine."""
    return os.environ.get("RAY_ADDRESS", "auto") if JOB in os.environ else resources.address


@contextmanager
def connected(resources: ResourceSettings, run: str) -> Iterator[None]:
    quiet: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
    # Not under TMPDIR: the paths of Ray's sockets must be short.
    temporary = Path("/tmp", f"mars-ray-{run}.ray")
    if ray.is_initialized():
        raise InputError(
            "A search starts or joins Ray itself: call ray.shutdown(), and set resources.address."
        )
    try:
        if address := cluster_address(resources):
            _join(address, quiet)
        else:
            _start_private(resources, temporary, quiet)
        # A call that nobody awaits can fail too, as on a full disk. The next awaited one reports that.
        with _environment({"RAY_IGNORE_UNHANDLED_ERRORS": "1"}):
            yield
    finally:
        ray.shutdown()
        _reread_variables()
        shutil.rmtree(temporary, ignore_errors=True)


def _join(address: str, quiet: dict[str, Any]) -> None:
    # To Ray, a URL is Ray Client, whose driver is on none of the machines, and "local" is a new, open cluster.
    if "://" in address or address == "local":
        raise InputError(
            "resources.address: write auto or HEAD:6379, on one of the cluster's machines. From elsewhere, "
            "use `ray job submit`."
        )
    try:
        _init(address, {"RAY_NUM_REDIS_GET_RETRIES": "3"}, quiet)  # 20 take minutes to refuse a wrong address
    except (ConnectionError, ValueError) as error:
        raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from None


def _start_private(resources: ResourceSettings, temporary: Path, quiet: dict[str, Any]) -> None:
    shutil.rmtree(temporary, ignore_errors=True)
    temporary.mkdir(mode=0o700)
    # Without this file in HOME, Ray asks cloud metadata addresses even with usage stats off.
    (temporary / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {
        "HOME": str(temporary),
        "MARS_RAY_HOME": str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),  # where `pip install --user` put Ray, under the real HOME
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds loopback, not the outward-facing address
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_enable_metrics_collection": "0",
        "RAY_task_events_report_interval_ms": "0",  # a history of every call, for a dashboard that is not there
        # Ray's monitor cannot see a solution's memory, and kills other slots and the actors with it. The
        # kernel kills the largest solution alone.
        "RAY_memory_monitor_refresh_ms": "0",
        "RAY_worker_niceness": "0",  # with Ray's 15, any other program can starve the tree actor
        "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
    }
    cpus, _ = capacity()  # Ray's own count ignores taskset and Slurm
    gpus = None
    if resources.slots:
        cpus = max(cpus, resources.slots * (resources.cpus or 1))
        if resources.gpus and not any(Path("/dev").glob("nvidia[0-9]*")):
            gpus = math.ceil(resources.slots * resources.gpus)  # logical ones: the probe says that they are
    options: dict[str, Any] = {
        "num_cpus": cpus,
        "num_gpus": gpus,
        "include_dashboard": False,
        "object_store_memory": OBJECT_STORE,
        "_temp_dir": str(temporary),
    }
    for tries_left in reversed(range(START_TRIES)):
        try:
            _init("local", environment, options | quiet)
            break
        except Exception as error:
            # On a busy machine Ray's own agents miss a fixed time limit, and it leaves the rest running.
            _kill_children(temporary)
            if not tries_left:
                raise Stop("error", f"Ray did not start in {START_TRIES} tries: {error}") from None
    _kill_children(temporary, UNUSED_HELPERS)
    if not ip_address(ray.util.get_node_ip_address()).is_loopback:  # type: ignore[no-untyped-call]
        raise Stop("error", f"Ray {ray.__version__} did not stay on loopback. Install an earlier release.")


def _init(address: str, variables: Mapping[str, str], options: dict[str, Any]) -> None:
    """Call `ray.init` under these of Ray's environment variables."""
    always = {
        # Under `uv run`, Ray would upload the working folder, data and all, and build each worker's Python from it.
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # the default of later releases; earlier ones warn without it
    }
    with _environment({**always, **variables}):
        _reread_variables()
        ray.init(address, **options)


def _reread_variables() -> None:
    """Make Ray read its environment variables again. It does so only on import, which may be long past."""
    importlib.reload(ray_constants)
    ray._config.initialize("")


def _kill_children(temporary: Path, scripts: tuple[str, ...] = ()) -> None:
    """Kill the processes of the Ray in this folder, or only those that run these scripts."""
    for process in psutil.Process().children():
        with suppress(psutil.Error):
            words = process.cmdline()
            is_named = not scripts or any(Path(word).name in scripts for word in words)
            if is_named and str(temporary) in " ".join(words):
                process.kill()


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set these variables for a while. No others are touched, since other threads read the rest meanwhile."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def restore_home() -> None:
    """Undo the private HOME in a worker: credentials for models and for Hugging Face are in the real one."""
    if home := os.environ.get("MARS_RAY_HOME"):
        os.environ["HOME"] = home


def this_machine() -> str:
    """Return this machine's id. Ray calls a machine a node."""
    return ray.get_runtime_context().get_node_id()


def on_machine(machine_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(machine_id, soft=False)
