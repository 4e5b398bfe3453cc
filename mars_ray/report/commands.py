"""The shell commands that use a run's answer. `run` is the folder as a command should name it."""

import shlex
from pathlib import Path

from mars_ray.store.folder import RunFolder
from mars_ray.store.state import State


def predict_command(folder: RunFolder, run: str) -> str | None:
    can_predict = (folder.best / "deploy/bundle.json").exists()
    return f"mars-ray predict {shlex.quote(run)} DATA OUT.csv" if can_predict else None


def reproduce_command(state: State, folder: RunFolder, run: str) -> str | None:
    """Return the command that runs the answer again, in an environment that has its packages."""
    if not (state.task and state.best and state.machine):
        return None
    best, setup = Path(run, "best"), ""
    same_version = f"python{state.machine.python.rpartition('.')[0]}"
    python = Path(state.machine.executable or state.settings.execution.python or same_version)
    has_installed = any(path.stat().st_size for path in folder.path.glob("packages/*"))
    if has_installed and (folder.best / "requirements.txt").exists():
        env = folder.path / "env"
        setup = f"{shlex.join([str(python), '-m', 'venv', str(env)])} && "
        setup += f"{shlex.join([str(env / 'bin/pip'), 'install', '-r', str(best / 'requirements.txt')])} && "
        python = env / "bin/python"
    if not state.task.command:
        return setup + shlex.join([str(python), str(best / "reproduce.py")])
    path = f"export PATH={shlex.quote(str(python.parent))}:$PATH && " if python.is_absolute() else ""
    return f"{setup}(cd {shlex.quote(str(best))} && {path}{state.task.command})"
