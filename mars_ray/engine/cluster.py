"""Starting or joining Ray, and the engine's two kinds of actor."""

import asyncio
import logging
import math
import os
import secrets
import shutil
from collections.abc import Awaitable, Callable, Generator, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload
from unittest.mock import patch

import psutil
import ray
from ray._private import ray_constants
from ray._private.node import Node
from ray.exceptions import GetTimeoutError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mars_ray.errors import InputError
from mars_ray.execution.probe import capacity
from mars_ray.settings import JOB, ResourceSettings

A = TypeVar("A")
P = ParamSpec("P")
T = TypeVar("T")

OBJECT_STORE = 512 * 2**20  # only code and predictions pass through it, and containers have little /dev/shm
START_TRIES = 3
_TOKEN = secrets.token_hex(32)  # Ray reads it once in a process, so the runs of a sweep share it


class NoRay(OSError):
    """A fault of the machine, such as overload, of which a traceback would say nothing."""


def cluster_address(resources: ResourceSettings) -> str | None:
    """None means a private Ray on this machine."""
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
    # Under `uv run`, Ray would upload the working folder, data and all, and build each worker's Python from it.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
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
        shutil.rmtree(temporary, ignore_errors=True)


def _join(address: str, quiet: dict[str, Any]) -> None:
    # To Ray, a URL is Ray Client, whose driver is on none of the machines, and "local" is a new, open cluster.
    if "://" in address or address == "local":
        raise InputError(
            "resources.address: write auto or HEAD:6379, on one of the cluster's machines. From elsewhere, "
            "use `ray job submit`."
        )
    ray_constants.NUM_REDIS_GET_RETRIES = 3  # Ray's 20 take minutes to refuse a wrong address
    try:
        ray.init(address, **quiet)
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
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds loopback, not the outward-facing address
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_enable_metrics_collection": "0",
        "RAY_task_events_report_interval_ms": "0",  # a history of every call, for a dashboard that is not there
        # Ray's monitor cannot see a solution's memory, and kills other slots and the actors with it. The
        # kernel kills the largest solution alone.
        "RAY_memory_monitor_refresh_ms": "0",
        "RAY_worker_niceness": "0",  # with Ray's 15, any other program can starve the tree actor
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
    }
    ray_constants.ENABLE_RAY_CLUSTER = False  # its variable, above, was read when Ray was imported
    (cpus, _), gpus = capacity(), None  # Ray's own count ignores taskset and Slurm
    if resources.slots:
        cpus = max(cpus, resources.slots * (resources.cpus or 1))
        if resources.gpus and not any(Path("/dev").glob("nvidia[0-9]*")):
            gpus = math.ceil(resources.slots * resources.gpus)  # logical ones: the probe says that they are
    options: dict[str, Any] = {
        "include_dashboard": False,
        "object_store_memory": OBJECT_STORE,
        "_temp_dir": str(temporary),
    }
    for tries_left in reversed(range(START_TRIES)):
        try:
            with _environment(environment), _without_extras():
                ray.init("local", num_cpus=cpus, num_gpus=gpus, **options, **quiet)
            return
        except Exception as error:
            # On a busy machine Ray's own agents miss a fixed time limit, and it leaves the rest running.
            for process in psutil.Process().children():
                with suppress(psutil.Error):
                    if str(temporary) in " ".join(process.cmdline()):
                        process.kill()
            if not tries_left:
                raise NoRay(f"Ray did not start in {START_TRIES} tries: {error}") from None


@contextmanager
def _without_extras() -> Iterator[None]:
    """Ray has no option to leave out its usage server, autoscaler and log forwarder. A private Ray uses none
    of them, and they cost seconds at the start and three Python processes."""
    unused = ("start_api_server", "start_monitor", "start_log_monitor")
    skips: dict[str, Any] = dict.fromkeys(unused, lambda *_, **__: None)
    with patch.multiple(Node, **skips):
        yield


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    """Touches only these variables, since other threads read the rest meanwhile."""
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
    """Its id. Ray calls a machine a node."""
    return ray.get_runtime_context().get_node_id()


def on_machine(machine_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(machine_id, soft=False)


class Actor(Generic[A]):
    """A typed handle on an actor on the driver's machine, which has the run folder and the keys.

    Ray restarts an actor that dies. With `repeat_calls` it also repeats the calls that were cut off, but in
    any order, so a thread sends those one at a time.
    """

    def __init__(self, kind: type[A], *args: object, repeat_calls: bool) -> None:
        remote: Any = ray.remote(kind)
        self._actor = remote.options(
            num_cpus=0,
            max_restarts=-1,
            max_task_retries=-1 if repeat_calls else 0,
            scheduling_strategy=on_machine(this_machine()),
        ).remote(*args)
        self._calls: SimpleQueue[tuple[Callable[[], Any], _Answer] | None] = SimpleQueue()
        self._killed = False
        self._sender = Thread(target=self._send_in_turn, daemon=True) if repeat_calls else None
        if self._sender:
            self._sender.start()

    @overload
    def __call__(
        self, method: Callable[Concatenate[A, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> Awaitable[T]: ...

    @overload
    def __call__(
        self, method: Callable[Concatenate[A, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Awaitable[T]: ...

    def __call__(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The call runs even if nobody awaits it, or the wait is cancelled. With `repeat_calls`, in order."""
        send = partial(getattr(self._actor, method.__name__).remote, *args, **kwargs)
        if not self._sender:
            return send()
        self._calls.put((send, answer := _Answer()))
        return answer

    def wait(self, method: Callable[[A], object], seconds: float) -> None:
        """Call an actor with `repeat_calls` from outside the event loop."""
        answer: Any = self(method)
        try:
            answer.result(seconds)
        except TimeoutError:
            raise GetTimeoutError from None

    def kill(self) -> None:
        """Calls that have not run are dropped."""
        self._killed = True
        self._calls.put(None)
        ray.kill(self._actor)
        if self._sender:
            self._sender.join(1)  # it must be out of Ray when Ray shuts down

    def _send_in_turn(self) -> None:
        while (call := self._calls.get()) and not self._killed:
            send, answer = call
            try:
                answer.set_result(ray.get(send()))
            except Exception as error:
                answer.set_exception(error)


class _Answer(Future[Any]):
    def __init__(self) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()  # from here on it cannot be cancelled

    def __await__(self) -> Generator[Any, None, Any]:
        return asyncio.wrap_future(self).__await__()
