"""Where things are in a run folder, and who owns it."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mars_ray.errors import InputError
from mars_ray.store import events as e
from mars_ray.store.journal import Reader
from mars_ray.store.state import State


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.journal = self.path / "journal.jsonl"
        self.solutions = self.path / "solutions.git"
        self.submission = self.path / "submission.csv"
        self.patch = self.path / "best.patch"
        self.best = self.path / "best"
        self.result = self.path / "result.json"
        self.report = self.path / "report.html"
        self.task = self.path / "task"
        self.input = self.path / "input"
        self.calls = self.path / "calls"
        self.staging = self.path / ".staging"
        self.finish_request = self.path / ".finish"  # a live run that finds it goes to its ending
        self.inbox = self.path / ".hints"  # a file for each hint that the journal does not have yet
        self.inheritance = self.path / "inherited.json"
        self.data = self.path / "data"  # the data frames that api.run was given
        self._lock = self.path / ".lock"

    def log(self, node: int) -> Path:
        return self.path / f"nodes/{node}/log.txt"

    def read_log(self, node: int) -> str:
        return self.log(node).read_text("utf-8")

    def commands(self, node: int) -> Path:
        return self.path / f"nodes/{node}/commands.txt"

    def predictions(self, node: int) -> Path:
        return self.path / f"nodes/{node}/predictions.parquet"

    def node_submission(self, node: int) -> Path:
        """Return the path of a node's submission, which is kept where it set a new best."""
        return self.path / f"nodes/{node}/submission.csv"

    def trained(self, node: int) -> Path:
        """Return the folder of the files that a node wrote, which exists while the node is a leader."""
        return self.path / f"nodes/{node}/trained"

    def new_stage(self) -> Path:
        """Create an empty folder, in which to assemble something that is then moved into place."""
        self.staging.mkdir(exist_ok=True)
        stage = Path(tempfile.mkdtemp(dir=self.staging))
        stage.chmod(self.path.stat().st_mode)
        return stage

    def require_free(self, has_frames: bool = False) -> None:
        """Refuse a folder in which no new run may start."""
        if self.journal.exists():
            raise InputError(
                f"{self.path} holds another run. Choose another run_dir, or use `mars-ray resume`."
            )
        # A run that was killed before its journal's first line leaves these, and nothing of worth.
        allowed = {self._lock, self.solutions, self.inheritance} if self._lock.exists() else set()
        if has_frames:
            allowed.add(self.data)
        if self.path.is_file() or set(self.path.glob("*")) - allowed:
            raise InputError(f"run_dir: {self.path} is not an empty folder.")

    def load(self) -> State:
        follower = Follower(self)
        for _ in follower.read():
            pass
        return follower.state

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Hold the run's lock. The kernel drops it when its process dies, so it is never stale."""
        with self._lock.open("a") as file:
            for _ in range(10):  # `is_alive` holds the lock for an instant
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    time.sleep(0.05)
            else:
                raise InputError(f"Another process is running the search in {self.path}.")
            yield

    def is_alive(self) -> bool:
        try:
            with self._lock.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False


class Follower:
    """Keeps a State up to date with a journal that may still be growing."""

    def __init__(self, folder: RunFolder) -> None:
        self.reader = Reader(folder.journal)
        first = next(self.reader.read(), None) if folder.journal.is_file() else None
        if not isinstance(first, e.Started):
            raise InputError(f"{folder.path} holds no run: it has no journal.jsonl that starts one.")
        self.state = State(first)

    def read(self) -> Iterator[e.AnyEvent]:
        """Apply each new event, then yield it."""
        for event in self.reader.read():
            try:
                self.state.apply(event)
            except (LookupError, ValueError, AssertionError):
                raise self.reader.damaged("it does not follow from the lines before it") from None
            yield event


def write_atomically(path: Path, content: bytes | Path) -> None:
    """Write bytes, or a copy of a file. A reader, or a kill, meets the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        if isinstance(content, Path):
            shutil.copyfile(content, temporary)
        else:
            temporary.write_bytes(content)
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def link_tree(source: Path, destination: Path) -> None:
    """Copy a folder by hard links, or by content on a file system that has none."""

    def link(file: str, target: str) -> None:
        try:
            os.link(file, target)
        except OSError:
            shutil.copy(file, target)

    shutil.copytree(source, destination, symlinks=True, copy_function=link, dirs_exist_ok=True)
