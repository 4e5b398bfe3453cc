"""Ctrl-C and SIGTERM. Only the main thread can handle them, so elsewhere these functions do nothing."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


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


def on_signal(callback: Callable[[], object]) -> None:
    """Have the running event loop call this instead."""
    for number in _numbers():
        asyncio.get_running_loop().add_signal_handler(number, callback)


def ignore() -> None:
    for number in _numbers():
        signal.signal(number, signal.SIG_IGN)
