"""A virtual environment for each rival, since their requirements clash."""

import subprocess
import sys


def python_with(environment, *installs):
    """Return an environment's interpreter. A new one gets a `pip install` for each string of arguments."""
    python, stamp = environment.absolute() / "bin/python", environment / "installed"
    if not stamp.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        for arguments in installs:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments.split()], check=True)
        stamp.touch()
    return python
