"""Rebuilding report.html during a run.

Another process builds it, so neither its CPU time nor its memory is the scheduler's, and it can be
abandoned at once.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from mars_ray.report.page import write_report
from mars_ray.store.folder import RunFolder

PAUSE = 10  # seconds before the first page, and at least between two
REST = 30  # times as long as the last page took: about 3% of one core, however large the run


class Refresher:
    def __init__(self, folder: RunFolder, pause: float = PAUSE) -> None:
        self._folder, self._pause = folder, pause
        self._process: subprocess.Popen[bytes] | None = None
        self._began, self._due = 0.0, time.monotonic() + pause

    def poll(self) -> None:
        now = time.monotonic()
        if self._process and self._process.poll() is not None:
            self._process, self._due = None, now + max(self._pause, REST * (now - self._began))
        elif not self._process and now >= self._due:
            self._began, self._due = now, now + self._pause
            # A failure here is left for the last page to report, which is built in this process.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(self._folder.path)],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            for draft in self._folder.path.glob(f".{self._folder.report.name}.*"):
                draft.unlink(missing_ok=True)


if __name__ == "__main__":
    write_report(RunFolder(Path(sys.argv[1])))
