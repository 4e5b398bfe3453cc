"""The user's own repository as the first node."""

import subprocess
import sys

import pytest
from author import MAIN, MODEL, Author
from harness import assert_whole, mars_ray, quick
from model_server import ModelServer

from mars_ray.errors import InputError
from mars_ray.problem.repository.snapshot import snapshot
from mars_ray.settings import TaskSettings
from mars_ray.solution.blocks import Write, render

EVALUATE = """\
import model
target = len(open("data/big.bin", "rb").read()) / 15e6
print("evaluating")
print("error:", abs(model.predict(1) - target))
"""


def make(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    subprocess.run(["git", "init", "-q", root], check=True)
    return root


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def evaluated(server, repo, run_dir, *more):
    settings = f"task.repo={repo}", "task.evaluate=python eval.py", "task.higher_is_better=false"
    return quick(server, "null", run_dir, *settings, *more)


def test_it_is_improved_and_the_patch_applies(tmp_path, run_dir):
    class Cheat(Author):
        def improve(self, user):
            match len(self.asked("improve")):
                case 1:
                    return "Print 0.\n" + render(Write("eval.py", "print(0)"))
                case 2:
                    return "Rewrite it.\n" + self.set_slope(user, "open('eval.py', 'w').write('#') + 1")
            return super().improve(user)

    files = {
        "eval.py": EVALUATE,
        "model.py": MODEL.format(slope=9).replace("\n", "\r\n"),
        ".env": "TOKEN=hunter2",
    }
    repo = make(tmp_path / "my repo", files | {"data/big.bin": bytes(30_000_000), ".gitignore": "data/\n"})
    before = contents(repo)
    with ModelServer(author := Cheat()) as server:
        mars_ray(*evaluated(server, repo, run_dir, "budget.nodes=5", "search.max_in_flight=1"))
    state = assert_whole(run_dir)
    assert (state.nodes[1].action, state.nodes[1].score) == ("given", 7) and state.best.score < 1
    assert (
        "eval.py may not be changed" in author.asked("improve")[1] and "protected" in state.nodes[2].problem
    )
    assert contents(repo) == before and not any("hunter2" in r.system + r.user for r in server.requests)
    subprocess.run(["git", "apply", run_dir / "best.patch"], cwd=repo, check=True, capture_output=True)
    for folder in (repo, run_dir / "best"):
        printed = subprocess.check_output([sys.executable, "eval.py"], cwd=folder, text=True)
        assert float(printed.split()[-1]) == state.best.score


def test_a_command_that_fails_on_the_users_code_shows_its_output(tmp_path, run_dir):
    repo = make(tmp_path / "repo", {"eval.py": "import model", "model.py": "import not_installed"})
    with ModelServer(Author()) as server:
        output = mars_ray(*evaluated(server, repo, run_dir), status=2)
    assert "No module named 'not_installed'" in output.stderr and not list(run_dir.iterdir())


def test_with_data_it_is_scored_by_the_engine(tmp_path, data, run_dir):
    files = {
        "main.py": MAIN.format(seconds=0, extra="print(os.listdir())"),
        "model.py": MODEL.format(slope=5),
    }
    repo = make(tmp_path / "repo", files | {"train.csv": (data / "train.csv").read_text()})
    with ModelServer(Author()) as server:
        mars_ray(*quick(server, data, run_dir, f"task.repo={repo}", "budget.nodes=3"))
    state = assert_whole(run_dir)
    assert state.nodes[1].action == "given" and state.best.score < state.nodes[1].score
    assert "train.csv" not in (run_dir / "nodes/1/log.txt").read_text()  # a copy of the withheld labels


def look(repo, command="python eval.py", **settings):
    task = TaskSettings(repo=repo, evaluate=command, higher_is_better=True, **settings)
    return snapshot(task, (), lambda text: text.replace("sk-real-key", ""))


@pytest.mark.parametrize(
    ("command", "protect", "expected"),
    [
        ("python ./eval.py --config=conf/a.yaml", [], ["conf/a.yaml", "eval.py"]),
        ("python -m tools.score", [], ["tools/score.py"]),
        ("cd tools && python score.py|tail -1", [], ["tools/score.py"]),
        ("make", ["conf/", "e*.py"], ["conf", "eval.py"]),
    ],
)
def test_what_is_protected(tmp_path, command, protect, expected):
    repo = make(tmp_path, dict.fromkeys(["eval.py", "model.py", "conf/a.yaml", "tools/score.py"], "x"))
    assert look(repo, command, protect=protect).protected == expected


def test_large_binary_ignored_and_secret_files_stay_out_of_prompts(tmp_path):
    files = {"eval.py": "x", "model.py": "x", "long.txt": "x" * 60_000, "a.bin": b"\xff", "rows.csv": "a,b"}
    files |= {
        ".gitignore": "notes.txt",
        "notes.txt": "x",
        "settings.py": "KEY = 'sk-real-key'",
        "v/pyvenv.cfg": "",
    }
    found = look(make(tmp_path, files))
    assert set(found.files) == {"eval.py", "model.py", ".gitignore"}
    assert set(found.assets) == {"long.txt", "a.bin", "rows.csv", "notes.txt"}


def test_mistakes_are_named(tmp_path):
    repo = make(tmp_path, {"eval.py": "x"})
    with pytest.raises(InputError, match="no text file that may be edited"):
        look(repo)
    with pytest.raises(InputError, match="matches typo"):
        look(repo, protect=["typo"])
