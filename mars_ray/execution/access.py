"""Which paths a job may read, and how to say that to bubblewrap and to Landlock."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mars_ray.errors import InputError
from mars_ray.execution import landlock
from mars_ray.execution.interpreter import ENGINE, Interpreter
from mars_ray.execution.job import SandboxError

SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/sys", "/nix/store"]
# Not all of /etc, which holds credentials that root could read.
ETC = (
    "ld.so.cache",
    "alternatives",
    "passwd",
    "group",
    "hosts",
    "localtime",
    "matplotlibrc",
    "fonts",
    "OpenCL",
)
# Libraries do without these when there is no network, but not if they find one and cannot read it.
ETC_OPTIONAL = (
    "nsswitch.conf", "resolv.conf", "timezone", "*release", "debian_version", "python3*", "mime.types",
    "apache*/mime.types", "httpd/conf/mime.types", "ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf",
    "pki/tls/certs", "pki/tls/cert.pem", "pki/ca-trust",
)  # fmt: skip
DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"]
MAX_ARGUMENTS = 8000  # bubblewrap refuses more than 9,000


class Access:
    """Real paths, each readable or hidden with all that is below it. The deepest one decides."""

    def __init__(
        self, interpreter: Interpreter, read: Sequence[Path], hidden: Sequence[Path], optional_etc: bool
    ) -> None:
        """`optional_etc` adds the files in ETC_OPTIONAL, each of which costs bubblewrap a mount."""
        home = Path.home().resolve()
        self.hidden = {os.path.realpath(path) for path in hidden}
        for path in read:
            if not path.exists():
                raise InputError(f"execution.read: {path} does not exist")
            if home.is_relative_to(path.resolve()):
                raise InputError(
                    f"execution.read: {path} would show your home folder. Name folders inside it."
                )
            if closed := _nearest(os.path.realpath(path), self.hidden):
                raise InputError(f"execution.read: {path} is part of {closed}, which solutions must not read")
        environment = interpreter.readable()
        for path in interpreter.prefixes:
            if os.path.realpath(path) in self.hidden and path in environment:
                raise InputError(
                    f"execution.python: {path} also holds data or runs. Keep them in another folder."
                )
        wanted = [*map(Path, SYSTEM), *environment, *read]
        patterns = ETC + ETC_OPTIONAL if optional_etc else ETC
        wanted += [path for pattern in patterns for path in Path("/etc").glob(pattern)]
        wanted = [path for path in dict.fromkeys(wanted) if os.path.exists(path)]
        secrets = [folder / ".env" for folder in (ENGINE.parent, Path.cwd(), *wanted)]
        secrets += [*hub_tokens(), *([home] if home.name else [])]
        self.hidden |= {os.path.realpath(path) for path in secrets if os.path.exists(path)}
        self.readable = {os.path.realpath(path) for path in wanted}
        self.symlinks = {link: target for path in wanted for link, target in _symlinks(path)}

    def bubblewrap(self, folder: str, tmp: str, inputs: set[str], devices: Sequence[str]) -> list[str]:
        """The arguments that build the job's file system."""
        inputs, others = self._merge_mounts(inputs, folder)
        shown = self._shown(inputs, {path for path in self.hidden | others if os.path.exists(path)})
        mounts = {path: ["--ro-bind", path, path] for path, readable in shown.items() if readable}
        masks = [path for path, readable in shown.items() if not readable]
        for path in masks:
            mounts[path] = ["--tmpfs", path] if os.path.isdir(path) else ["--ro-bind", os.devnull, path]
        for link, target in self.symlinks.items():
            if not shown.get(_nearest(link, shown) or ""):
                mounts[link] = ["--symlink", target, link]
        mounts |= {path: ["--dev-bind", path, path] for path in devices}
        mounts[folder] = ["--bind", folder, folder]
        arguments = ["--dev", "/dev", "--tmpfs", "/dev/shm", "--bind", tmp, "/tmp"]
        arguments += [word for path in sorted(mounts) for word in mounts[path]]  # parents first
        for path in ("/", "/dev", *filter(os.path.isdir, masks)):
            arguments += ["--remount-ro", path]
        if len(arguments) > MAX_ARGUMENTS:
            raise SandboxError(f"{len(mounts):,} scattered inputs are too many for bubblewrap")
        return arguments

    def landlock(self, folder: str, inputs: set[str], devices: Sequence[str]) -> dict[str, int]:
        """The rights at each path. Landlock only allows, so a hidden path's siblings each get a rule."""
        shown = self._shown(inputs, self.hidden)
        above_hidden = {above for path, readable in shown.items() if not readable for above in _parents(path)}
        rules = {}
        pending = [path for path, readable in shown.items() if readable]
        for path in pending:
            if path not in above_hidden:
                rules[path] = landlock.READ
                continue
            with suppress(OSError):
                pending += [
                    each.path for each in os.scandir(path) if each.path not in shown and not each.is_symlink()
                ]
        rules |= dict.fromkeys([*DEVICES, *devices], landlock.DEVICE)
        rules |= {"/proc": landlock.READ, folder: landlock.OWN}
        return rules

    def _shown(self, inputs: set[str], hidden: set[str]) -> dict[str, bool]:
        """The paths at which access changes, and whether each is readable."""
        asked = (
            dict.fromkeys(self.readable, True) | dict.fromkeys(hidden, False) | dict.fromkeys(inputs, True)
        )
        changes: dict[str, bool] = {}
        for path in sorted(asked):
            if asked[path] != changes.get(_nearest(path, changes) or "", False):
                changes[path] = asked[path]
        return changes

    def _merge_mounts(self, inputs: set[str], folder: str) -> tuple[set[str], set[str]]:
        """Replace inputs with their folder where they are most of it, since mounts are slow.

        Returns the paths to mount, and the other entries of those folders, which must be masked.
        """
        # These gain files while the job runs, which no mask would cover.
        changing = {above for path in (folder, *self.hidden) for above in (path, *_parents(path))}
        inputs, others = set(inputs), set[str]()
        while len(inputs) > 32:
            groups = defaultdict(set)
            for path in inputs:
                groups[os.path.dirname(path)].add(path)
            before = set(inputs)
            for parent in sorted(groups.keys() - changing, reverse=True):
                rest = {
                    entry.path: entry.is_symlink() for entry in os.scandir(parent) if entry.path not in inputs
                }
                if len(rest) < len(groups[parent]) and not any(rest.values()):
                    inputs -= groups[parent]
                    inputs.add(parent)
                    others.update(rest)
            if inputs == before:
                break
        return inputs, others


def hub_tokens() -> list[Path]:
    """The files in which Hugging Face keeps the user's tokens."""
    hub = Path(os.environ.get("HF_HOME", Path.home() / ".cache/huggingface"))
    return [hub / "token", hub / "stored_tokens"]


def _parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _nearest(path: str, among: Container[str]) -> str | None:
    return next((each for each in (path, *_parents(path)) if each in among), None)


def _symlinks(path: Path) -> Iterable[tuple[str, str]]:
    """Each link that is crossed on the way to a path, as a venv's python and /lib are."""
    for step in (*path.parents, path):
        if step.is_symlink():
            link = step.parent.resolve() / step.name
            yield str(link), os.readlink(link)
            yield from _symlinks(link.parent / link.readlink())
