"""The view of a run from inside its driver: a thread that follows the journal."""

import shlex
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.live import Live

from mars_ray.errors import InputError
from mars_ray.report import lines, text
from mars_ray.report.overview import Status, load, models, overview, status_of
from mars_ray.report.page import write_page
from mars_ray.report.refresh import Refresher
from mars_ray.report.terminal import ACCENT, Screen, picture
from mars_ray.store import events as e
from mars_ray.store.folder import Follower, RunFolder
from mars_ray.store.state import State

PAUSE = 0.5  # seconds between looks at the journal, at least
REST = 50  # times the CPU time of the last look: the scheduler shares this process's GIL
HURRIED_NODES = 50  # the largest run whose page is rebuilt after a signal, when a kill may soon follow


@contextmanager
def watching(folder: RunFolder) -> Iterator[None]:
    """Show what is added to the journal from now on. Nothing that goes wrong in here reaches the run."""
    screen, watcher, failure = Screen(), None, None
    with _contained(screen):
        watcher = Watcher(folder, screen)
    try:
        yield
    except BaseException as error:
        failure = error
        raise
    finally:
        if watcher:
            with _contained(screen):
                watcher.close(failure)


def show_closing(folder: RunFolder) -> None:
    """Print the summary of a run that has stopped."""
    _closing(Screen(), folder, *load(folder), str(folder.report))


def _closing(screen: Screen, folder: RunFolder, state: State, status: Status, report: str) -> None:
    screen.say("")
    screen.say(lines.headline(state), f"bold {ACCENT}")
    screen.rows([*lines.closing(folder, state, status), ("Report", report)])


@contextmanager
def _contained(screen: Screen, what: str = "The view") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        with suppress(Exception):
            screen.say(f"{what} failed, which does not affect the search: {error!r}", "yellow")


class Watcher:
    def __init__(self, folder: RunFolder, screen: Screen) -> None:
        self._folder, self._screen = folder, screen
        self._follower = Follower(folder)
        self._state = self._follower.state
        for _ in self._follower.read():
            pass
        self._stopped: e.Stopped | None = None  # not the stop that a resumed run starts from
        self._refresher = Refresher(folder)
        self._live: Live | None = None
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="mars-ray view", daemon=True)
        self._say(f"Run {folder.path}, written by {models(self._state)}")
        for line in lines.decisions(self._state):
            self._say(line)
        if screen.is_terminal and not screen.is_dumb_terminal:
            self._live = Live(console=screen, auto_refresh=False, transient=True)
            self._live.start()
        self._thread.start()

    def close(self, failure: BaseException | None) -> None:
        self._done.set()
        try:
            self._thread.join()
            with _contained(self._screen):
                self._drain()
        finally:
            self._refresher.close()
            if self._live:
                self._live.stop()
        reason = self._stopped.reason if self._stopped else None
        hurried = reason == "signal" or isinstance(failure, KeyboardInterrupt)
        status = status_of(self._state, alive=False)
        report = f"to bring it up to date: mars-ray report {shlex.quote(str(self._folder.path))}"
        if not hurried or len(self._state.nodes) <= HURRIED_NODES:
            with _contained(self._screen, "Writing the report"):
                report = str(write_page(self._folder, self._state, status))
        if reason != "input" and not isinstance(failure, InputError):
            _closing(self._screen, self._folder, self._state, status, report)

    def _follow(self) -> None:
        with _contained(self._screen):
            pause = 0.0
            while not self._done.wait(pause):
                began = time.thread_time()
                self._drain()
                if self._live:
                    now = overview(self._state, status_of(self._state, alive=True))
                    view = picture(self._folder.path.name, self._state, now, self._screen.height)
                    self._live.update(view, refresh=True)
                with suppress(OSError):  # a process cannot be started now; the next poll tries again
                    self._refresher.poll()
                # Capped, so that a burst of events does not hide the notice that follows it.
                pause = min(max(PAUSE, REST * (time.thread_time() - began)), 10 * PAUSE)

    def _drain(self) -> None:
        for event in self._follower.read():
            if isinstance(event, e.Stopped):
                self._stopped = event
            # The live picture shows the rest; these must outlast it.
            if not self._live or isinstance(event, e.Notice | e.Prepared | e.Hinted):
                for line in lines.describe(event, self._state):
                    self._say(line, "yellow" if isinstance(event, e.Notice) else "")

    def _say(self, line: str, style: str = "") -> None:
        minutes, seconds = divmod(int(self._state.seconds), 60)
        self._screen.say(f"[{minutes // 60}:{minutes % 60:02}:{seconds:02}] {text.one_line(line)}", style)
