"""Ctrl-C and SIGTERM. Only the main thread can handle them, so elsewhere these functions do nothing."""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")


def _numbers() -> tuple[signal.Signals, ...]:
    return (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()


@contextmanager
def interrupting() -> Iterator[None]:
    """Make both raise KeyboardInterrupt, and restore their handlers afterwards."""
    before = {number: signal.signal(number, signal.default_int_handler) for number in _numbers()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def run(work: Callable[[Future[None]], Coroutine[Any, Any, T]]) -> T:
    """Run a coroutine, which is given a future that either signal completes.

    Its event loop has a thread of its own, since this one may be running another, as in a notebook.
    """
    signalled: Future[None] = Future()

    def handle(*_: object) -> None:
        with suppress(InvalidStateError):
            signalled.set_result(None)

    for number in _numbers():
        signal.signal(number, handle)
    with ThreadPoolExecutor(1, "mars-ray loop") as thread:
        result = thread.submit(asyncio.run, work(signalled))
        while not result.done():
            wait([result], 0.2)  # a signal that another thread receives does not end a wait
    return result.result()


def ignore() -> None:
    for number in _numbers():
        signal.signal(number, signal.SIG_IGN)
