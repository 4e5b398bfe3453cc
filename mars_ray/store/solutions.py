"""solutions.git: every node as a commit on its parents' commits, under the branch node/ID."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import git

from mars_ray.solution.files import Files
from mars_ray.store.events import Node


class Solutions:
    """The git repository of a run's nodes. It is not thread-safe, and holds two git processes until it is closed."""

    def __init__(self, path: Path) -> None:
        self._repo = git.Repo(path)

    @staticmethod
    def create(path: Path) -> None:
        git.Repo.init(path, bare=True, initial_branch="best").close()

    def commit(self, node: Node, files: Files, parents: Sequence[str]) -> str:
        result = node.status if node.score is None else f"score {node.score:.6g}"
        message = f"Node {node.id}: {node.action}, {result}\n\n{node.plan}\n".replace("\0", "")
        with tempfile.TemporaryFile(dir=self._repo.git_dir) as stream:
            stream.write(f"commit refs/heads/node/{node.id}\nmark :1\n".encode())
            stream.write(f"committer mars-ray <mars-ray@localhost> {int(node.exec_end)} +0000\n".encode())
            links = "".join(f"{'merge' if n else 'from'} {parent}\n" for n, parent in enumerate(parents))
            stream.write(_data(message) + links.encode() + b"deleteall\n")
            for path, text in files.items():
                quoted = path.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
                stream.write(f'M 100644 inline "{quoted}"\n'.encode() + _data(text))
            stream.write(b"\nget-mark :1\n")
            stream.seek(0)
            commit: str = self._repo.git.fast_import("--quiet", "--force", istream=stream)
        return commit

    def files(self, commit: str) -> dict[str, str]:
        blobs = [item for item in self._repo.commit(commit).tree.traverse() if isinstance(item, git.Blob)]
        return {str(blob.path): blob.data_stream.read().decode() for blob in blobs}

    def patch(self, before: str, after: str, prefix: str) -> bytes:
        """Return the diff that `git apply` takes, with `prefix` before each path.

        It comes from a plumbing command, so that the user's diff settings cannot alter it.
        """
        options = "-p", "--binary", f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}"
        patch: bytes = self._repo.git.diff_tree(
            *options, before, after, stdout_as_string=False, strip_newline_in_stdout=False
        )
        return patch

    def mark_best(self, commit: str) -> None:
        self._repo.git.update_ref("refs/heads/best", commit)

    def tidy(self, nodes: int) -> None:
        """Undo what a kill can leave: lock files, and the branch of a node that missed the journal."""
        refs = Path(self._repo.git_dir, "refs")
        for lock in [*refs.rglob("*.lock"), refs.with_name("HEAD.lock")]:
            lock.unlink(missing_ok=True)
        (refs / f"heads/node/{nodes + 1}").unlink(missing_ok=True)

    def close(self) -> None:
        self._repo.close()


def merged_text(base: str, ours: str, theirs: str) -> str:
    """Merge two edits of one text. Where they conflict, `theirs` wins."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {"ours": ours, "base": base, "theirs": theirs}.items():
            Path(folder, name).write_bytes(text.encode())
        git.Git(folder).merge_file("--theirs", "ours", "base", "theirs")
        return Path(folder, "ours").read_bytes().decode()


def _data(text: str) -> bytes:
    content = text.encode()
    return b"data %d\n%s\n" % (len(content), content)
