"""The user's own repository as the first node."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from author import MAIN, MODEL, Author
from deployment.ray_cluster import free_port
from harness import assert_whole, contents
from scripted import resume, search

from mars_ray import api
from mars_ray.errors import InputError
from mars_ray.execution import hub
from mars_ray.solution.blocks import Write, render

BIG = bytes(30_000_000)  # more than a job gets a copy of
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


def evaluated(author, repo, run_dir, *more):
    settings = f"task.repo={repo}", "task.evaluate=python eval.py", "task.higher_is_better=false"
    return search(author, None, run_dir, *settings, *more)


def score_in(folder):
    return float(
        subprocess.check_output([sys.executable, "-B", "eval.py"], cwd=folder, text=True).split()[-1]
    )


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
    repo = make(tmp_path / "my repo", files | {"data/big.bin": BIG, ".gitignore": "data/\n"})
    before = contents(repo)
    evaluated(author := Cheat(), repo, run_dir, "budget.nodes=5", "search.max_in_flight=1")
    state = assert_whole(run_dir)
    assert (state.nodes[1].action, state.nodes[1].score) == ("given", 7) and state.best.score < 1
    assert (
        "eval.py may not be changed" in author.asked("improve")[1] and "protected" in state.nodes[2].problem
    )
    assert contents(repo) == before and not any(
        b"hunter2" in content for content in contents(run_dir).values()
    )
    subprocess.run(["git", "apply", run_dir / "best.patch"], cwd=repo, check=True, capture_output=True)
    assert score_in(repo) == score_in(run_dir / "best") == state.best.score


def test_a_command_that_fails_on_the_users_code_shows_its_output(tmp_path, run_dir):
    repo = make(tmp_path / "repo", {"eval.py": "import model", "model.py": "import not_installed"})
    with pytest.raises(InputError, match="No module named 'not_installed'"):
        evaluated(Author(), repo, run_dir)
    assert not list(run_dir.iterdir())


def test_with_data_it_is_scored_by_the_engine(tmp_path, data, run_dir):
    files = {
        "main.py": MAIN.format(seconds=0, extra="print(os.listdir())"),
        "model.py": MODEL.format(slope=5),
    }
    repo = make(tmp_path / "repo", files | {"train.csv": (data / "train.csv").read_text()})
    search(Author(), data, run_dir, f"task.repo={repo}", "budget.nodes=3")
    state = assert_whole(run_dir)
    assert state.nodes[1].action == "given" and state.best.score < state.nodes[1].score
    assert "train.csv" not in (run_dir / "nodes/1/log.txt").read_text()  # a copy of the withheld labels


def test_the_checkout_may_change_or_go_once_the_run_has_begun(tmp_path, run_dir):
    class Tidier(Author):
        def improve(self, user):
            (repo / "old.log").unlink(missing_ok=True)
            (repo / "data/big.bin").write_bytes(b"")
            return super().improve(user)

    files = {"eval.py": EVALUATE, "model.py": MODEL.format(slope=9), "old.log": "", "data/big.bin": BIG}
    repo = make(tmp_path / "repo", files)
    evaluated(Tidier(), repo, run_dir, "budget.nodes=3")
    assert "+SLOPE" in (run_dir / "best.patch").read_text()
    shutil.rmtree(repo)
    resume(Author(), run_dir, "budget.nodes=5")
    state, record = assert_whole(run_dir), api.load(run_dir)
    slopes = {id: float(record.files(id)["model.py"].split()[2]) for id in state.nodes}
    assert [node.score for node in state.nodes.values()] == [abs(slopes[id] - 2) for id in range(1, 6)]
    assert score_in(run_dir.rename(tmp_path / "moved") / "best") == state.best.score


def test_the_patch_applies_in_a_subfolder_of_a_git_repository_and_links_stay_links(tmp_path, run_dir):
    files = {"a b/eval.py": "from alias import model; print(model.SLOPE)", "a b/real/model.py": "SLOPE = 9\n"}
    repo = make(tmp_path / "all", files) / "a b"
    (repo / "alias").symlink_to("real")

    class Nested(Author):
        def set_slope(self, user, slope):
            return render(Write("real/model.py", f"SLOPE = {slope}\n"))

    best = evaluated(Nested(), repo, run_dir, "budget.nodes=2").best_score
    subprocess.run(["git", "-C", repo, "apply", run_dir / "best.patch"], check=True)
    assert score_in(repo) == score_in(run_dir / "best") == best < 9


@pytest.mark.parametrize("own", [False, True])
def test_a_models_txt_of_the_users_own_names_no_hugging_face_model(tmp_path, run_dir, monkeypatch, own):
    class Pretrained(Author):
        def __call__(self, system, user):
            name = re.search(r"their ids in a file `(.*?)`", system)
            return super().__call__(system, user) + (render(Write(name[1], "owner/model")) if name else "")

    fetched = set()
    monkeypatch.setattr(hub, "RUNTIMES", {"scikit-learn"})
    monkeypatch.setattr(hub, "fetch", lambda names, cache: fetched.update(names))
    files = {"eval.py": "import model; print(model.SLOPE)", "model.py": MODEL.format(slope=9)}
    repo = make(tmp_path / "repo", files | ({"models.txt": "linear\nrandom forest\n"} if own else {}))
    assert evaluated(Pretrained(), repo, run_dir, "budget.nodes=2").valid_nodes == 2
    assert fetched == {"owner/model"} and ("huggingface.txt" in api.load(run_dir).files(2)) == own


def test_only_problem_asks_which_kind_of_problem_there_is():
    """settings.py validates task.evaluate, and config.py and cli.py name it. Imports are held by import-linter."""
    package = Path(api.__file__).parent
    asking = re.compile(r"\b_?(task|facts|settings)\.(evaluate|command|repo\b|layout is|data\b)")
    folders = ("loop", "operators", "cluster", "store", "search", "execution", "prompts", "llm")
    paths = [
        path for name in folders for kind in ("py", "j2") for path in (package / name).rglob(f"*.{kind}")
    ]
    assert len(paths) > 50 and not [path for path in paths if asking.search(path.read_text())]


def test_repeats_of_a_command_with_a_fixed_port_take_turns(tmp_path, run_dir):
    (repo := tmp_path / "repo").mkdir()
    (repo / "model.py").write_text("SLOPE = 1\n")
    (repo / "eval.py").write_text(
        f"import random, socket, time\nheld = socket.create_server(('127.0.0.1', {free_port()}))\n"
        "time.sleep(0.2)\nprint(random.random())\n"
    )
    task = f"task.repo={repo}", "task.evaluate=python eval.py", "task.higher_is_better=true"
    assert search(Author(), None, run_dir, *task, "budget.nodes=1", "execution.network=true").final_score


def test_a_job_writes_beside_a_large_checkpoint_and_cannot_read_an_earlier_run(data, tmp_path, run_dir):
    search(Author(), data, earlier := tmp_path / "project/runs/first", "budget.nodes=1")
    (repo := tmp_path / "repo").mkdir()
    (repo / "saved").mkdir()
    (repo / "saved/old.pt").write_bytes(bytes(25 * 10**6))
    (repo / "model.py").write_text("SLOPE = 1\n")
    (repo / "eval.py").write_text(
        f"import os\nopen('saved/new.pt', 'w')\nprint(int(os.system('cat {earlier}/input/train.csv') == 0))\n"
    )
    task = f"task.repo={repo}", "task.evaluate=python eval.py", "task.higher_is_better=true"
    result = search(Author(), None, run_dir, *task, "budget.nodes=1", f"execution.read={tmp_path}/project")
    assert result.best_score == 0 and sorted(os.listdir(run_dir / "best/saved")) == ["new.pt", "old.pt"]
