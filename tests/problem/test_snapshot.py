"""The user's repository as a snapshot, with the real sandbox and real git."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from mars_ray.errors import InputError
from mars_ray.execution.job import Job
from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.repository import snapshot as snapshots
from mars_ray.problem.repository.migration import migrate
from mars_ray.problem.repository.snapshot import Repository, snapshot
from mars_ray.settings import ExecutionSettings, TaskSettings

LARGE = "x" * 2000
CODE = {"eval.py": "x", "model.py": "x"}


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_COPIED", 1000)


def put(root, files, links=None):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    for name, target in (links or {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(target)
    return root


def git(folder, *arguments):
    return subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True).stdout


def make(root, files, links=None):
    git(put(root, files, links), "init", "-q")
    return root


def look(repo, command="python eval.py", **settings):
    task = TaskSettings(repo=repo, evaluate=command, higher_is_better=True, **settings)
    return snapshot(task, ("input",), lambda text: text.replace("sk-real-key", ""))


class Run:
    """A run folder that the sandbox hides, as the engine's is."""

    def __init__(self, path, kind):
        self.path, self.assets = path, path / "task/assets"
        path.mkdir()
        try:
            self.sandbox = Sandbox(ExecutionSettings(sandbox=kind), [path])
        except InputError:
            pytest.skip(f"this machine lacks {kind}")

    def save(self, repository):
        repository.save(self.path / "task")
        self.repository = Repository.load(self.path / "task")
        assert self.repository == repository
        return self.repository

    def in_job(self, script, edits=None):
        job = Job(self.repository.files | (edits or {}), ("sh", "-ec", script), 30)
        folder = Path(tempfile.mkdtemp(dir=self.path))
        outcome = self.sandbox.execute(self.repository.add_to(job, self.assets), folder)
        assert outcome.exit_code == 0, outcome.log
        return outcome.log

    def prints(self, script, edits=None):
        """What a script prints, which must be the same in a job and in the best/ of a moved run."""
        stage = put(self.path / "staging/next", self.repository.files | (edits or {}))
        self.repository.export(stage, self.assets, Path("../task/assets"))
        stage.rename(self.path / "best")
        moved = self.path.rename(self.path.with_name("moved"))
        printed = subprocess.check_output(["sh", "-ec", script], cwd=moved / "best", text=True)
        moved.rename(self.path)
        assert self.in_job(script, edits) == printed
        return printed


@pytest.fixture(params=["bubblewrap", "landlock"])
def run(request, tmp_path):
    return Run(tmp_path / "run", request.param)


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "repo"


@pytest.mark.parametrize(
    ("command", "protect", "expected"),
    [
        ("python ./eval.py --config=conf/a.yaml", [], ["conf/a.yaml", "eval.py"]),
        ("python -m tools.score", [], ["tools/score.py"]),
        ("cd tools && python score.py|tail -1", [], ["tools/score.py"]),
        ("make", ["conf/", "e*.py"], ["conf", "eval.py"]),
        ("python link/score.py", [], ["tools/score.py"]),
        ("python -m link.score", [], ["tools/score.py"]),
        ("python tests/top/link/score.py", [], ["tools/score.py"]),
        ("cd tests && python check.py", [], ["eval.py"]),
        ("make", ["link"], ["tools"]),
        ("make", ["link/*.py"], ["tools/score.py"]),
        ("make", ["*check.py"], ["eval.py"]),
        ("make", ["tests"], ["eval.py", "tests"]),
    ],
)
def test_what_is_protected(repo, command, protect, expected):
    files = dict.fromkeys(["eval.py", "model.py", "conf/a.yaml", "tools/score.py"], "x")
    make(repo, files, {"link": "tools", "tests/check.py": "../eval.py", "tests/top": ".."})
    assert look(repo, command, protect=protect).protected == expected


def test_large_binary_ignored_and_secret_files_stay_out_of_prompts(repo):
    files = CODE | {"long.txt": "x" * 60_000, "a.bin": b"\xff", "rows.csv": "a,b"}
    files |= {".gitignore": "notes.txt", "notes.txt": "x", "v/pyvenv.cfg": ""}
    files |= {"settings.py": "KEY = 'sk-real-key'", "notes.ipynb": '"sk-real-key"'}
    found = look(make(repo, files))
    assert set(found.files) == {"eval.py", "model.py", ".gitignore"}
    assert set(found.assets) == {"long.txt", "a.bin", "rows.csv", "notes.txt"}


def test_mistakes_are_named(repo):
    make(repo, {"eval.py": "x"})
    with pytest.raises(InputError, match="no text file that may be edited"):
        look(repo)
    with pytest.raises(InputError, match="matches typo"):
        look(repo, protect=["typo"])


def test_the_checkout_may_change_or_go_once_it_is_saved(repo, run):
    files = {"rows.csv": "1", "train.log": "2", "src/a.py": "", "src/big.csv": LARGE, "data/big.csv": LARGE}
    scripts = {"go": "#!/bin/sh\nprintf 3", "small.log": "#!/bin/sh\nprintf 4"}
    scripts["data/tool.log"] = "#!/bin/sh\nprintf 5"
    make(repo, CODE | files | scripts)
    for name in scripts:
        (repo / name).chmod(0o755)
    assert set(run.save(look(repo)).linked) == {"data/big.csv", "data/tool.log", "src/big.csv"}
    put(repo, dict.fromkeys(files, "edited in place"))
    shutil.rmtree(repo)
    script = "cat rows.csv train.log; ./go; ./small.log; data/tool.log; cat src/big.csv data/big.csv"
    assert run.prints(script) == "12345" + 2 * LARGE


def test_a_job_changes_no_saved_asset_and_reads_nothing_else_of_the_run(repo, run):
    run.save(look(make(repo, CODE | {"rows.csv": "1", "data/big.csv": LARGE}, {"alias": "data"})))
    tries = ["echo > alias/big.csv", "echo > data/new", "cat alias/../../repository.json", "echo > rows.csv"]
    script = "".join(f"if ({each}) 2>/dev/null; then echo '{each}'; fi\n" for each in tries)
    assert run.in_job(script) == "echo > data/new\necho > rows.csv\n"
    assert run.in_job("cat rows.csv alias/*") == "1" + LARGE


def test_an_edit_shows_through_every_name(repo, run):
    links = {"a": "lib", "z": repo / "lib", "lib/top": "..", "only/m.py": "../model.py", "again": "only"}
    links |= {"data/latest": "v1", "data/code": "../lib", "loop": "loop", "broken": "nowhere"}
    found = run.save(look(make(repo, CODE | {"lib/net.py": "x", "data/v1/big.csv": LARGE}, links)))
    assert set(found.files) == {*CODE, "lib/net.py"}
    assert set(found.assets) == {"data/v1/big.csv", *links} - {"loop", "broken"}
    script = "cat a/net.py z/net.py lib/top/a/net.py data/code/net.py again/m.py data/latest/big.csv"
    assert run.prints(script, {"lib/net.py": "1", "model.py": "2"}) == "11112" + LARGE


def test_what_lies_outside_or_is_left_out_is_an_asset_behind_a_link(tmp_path, repo, run):
    outside = put(tmp_path / "outside", {"util.py": "1", "big.csv": LARGE}, {"self": ".", "back": repo})
    files = {"env/pyvenv.cfg": "", "env/lib/site.py": "2", "old/journal.jsonl": "", "old/best/fit.py": "3"}
    links = {"one": outside, "two": "../outside", "big.csv": outside / "big.csv", ".venv": "env"}
    links |= {"site.py": "env/lib/site.py", "earlier": "old"}
    found = run.save(look(make(repo, CODE | files | {"old/solutions.git/HEAD": ""}, links)))
    assert set(found.files) == set(CODE) and not {"env", "old", ".venv"} & set(os.listdir(run.assets))
    assert (run.assets / "big.csv").samefile(run.assets / "one/big.csv")
    assert not any(path.is_symlink() for path in run.assets.rglob("*"))
    shutil.rmtree(outside)
    script = "cat one/util.py two/self/util.py site.py earlier/best/fit.py two/back/model.py two/big.csv"
    assert run.prints(script, {"model.py": "4"}) == "11234" + LARGE


def test_secrets_stay_out_under_any_name(tmp_path, repo, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "users/me"))
    monkeypatch.delenv("HF_HOME", raising=False)
    files = dict.fromkeys([".ssh/config", "diary", "plain", ".cache/huggingface/token"], "secret")
    put(home, files | {".cache/huggingface/model.bin": "weights"}, {".netrc": "plain"})
    links = {"a.txt": ".env", "keys": home / ".ssh", "b.txt": home / ".ssh/config", "c.txt": home / ".netrc"}
    links |= {".envrc": "prod.txt", ".aws": "cloud", "d.py": "key.py", "e.txt": "key.ipynb"}
    links |= {"home": home, "users": home.parent, "hub": home / ".cache/huggingface"}
    files = dict.fromkeys([".env", "prod.txt", "cloud/login"], "secret")
    make(repo, CODE | files | dict.fromkeys(["key.py", "key.ipynb"], "sk-real-key"), links)
    (repo / "hard.txt").hardlink_to(repo / ".env")
    found = look(repo)
    assert (set(found.files), found.assets) == (set(CODE), ["hub/model.bin"])


def test_with_data_only_text_and_links_to_it_come_along(tmp_path, repo):
    data = put(tmp_path / "labels", {"train.txt": "labels"})
    links = {"data": data, "train.txt": data / "train.txt", "input": "lib", "fit": "models", "alias": "lib"}
    make(repo, {"main.py": "x", "lib/net.py": "x", "models/fit.bin": b"\xff"}, links | {"run.py": "main.py"})
    found = look(repo, None, data=data)
    assert (set(found.files), found.assets) == ({"main.py", "lib/net.py"}, ["alias", "run.py"])


@pytest.mark.parametrize("place", ["top", "tracked", "untracked", "ignored", "linked", "no git"])
def test_a_patch_with_the_prefix_applies(tmp_path, place):
    top = tmp_path / "top"
    repo = put(top if place == "top" else top / "my models/naïve", CODE | {"old.py": "old\n"})
    if place != "no git":
        make(top, {".gitignore": "my models/" if place == "ignored" else ""})
    if place in ("top", "tracked"):
        git(top, "add", ".")
    if place == "linked":
        repo = put(tmp_path, {}, {"link": repo}) / "link"
    found = look(repo)
    assert found.patch_prefix == ("" if place in ("top", "no git") else "my models/naïve/")
    assert {"model.py", "old.py"} <= found.files.keys()

    solutions = make(tmp_path / "solutions", found.files)
    git(solutions, "add", ".")
    put(solutions, edits := {"model.py": "better", "new/part.py": "new"})
    (solutions / "old.py").unlink()
    git(solutions, "add", "-N", "new")
    prefixes = f"--src-prefix=a/{found.patch_prefix}", f"--dst-prefix=b/{found.patch_prefix}"
    put(tmp_path, {"best.patch": git(solutions, "diff-files", "-p", "--binary", *prefixes)})
    git(repo, "apply", tmp_path / "best.patch")
    assert {name: (repo / name).read_text() for name in edits} == edits and not (repo / "old.py").exists()


def test_saving_names_a_vanished_file_or_a_full_disk_and_can_be_repeated(tmp_path, repo):
    found, folder = look(make(repo, CODE | {"rows.csv": "1"})), tmp_path / "task"
    (repo / "rows.csv").unlink()
    with pytest.raises(InputError, match=r"rows\.csv: No such file"):
        found.save(folder)
    os.truncate(put(repo, {"rows.csv": ""}) / "rows.csv", size := shutil.disk_usage(repo).free + 10**10)
    with pytest.raises(InputError, match=rf"{size / 1e6:,.0f} MB.*execution\.read"):
        found.save(folder)
    assert not (folder / "repository.json").exists()
    (put(repo, {"rows.csv": "1"}) / "rows.csv").chmod(0o440)
    put(folder, {"assets/rows.csv": "half", "assets/stale": "", "repository.json.partial": "{"})
    for _ in range(2):
        found.save(folder)
    (copy,) = (folder / "assets").iterdir()
    assert (copy.read_text(), copy.stat().st_mode & 0o777, copy.stat().st_nlink) == ("1", 0o440, 1)
    assert sorted(os.listdir(folder)) == ["assets", "repository.json"]


def test_what_a_run_wrote_wins_in_best_and_its_other_names_are_untouched(tmp_path, repo):
    files = {"tool.log": "old", "out/a.csv": "old", "data/big.csv": LARGE}
    make(repo, CODE | files, {"alias": "data"})
    (repo / "tool.log").chmod(0o755)
    (found := look(repo)).save(tmp_path / "task")
    written = put(tmp_path, {"written": "new"}) / "written"
    stage, mode = put(tmp_path / "stage", found.files | {"data/own": "new"}), written.stat().st_mode
    for name in ("tool.log", "out", "alias"):
        (stage / name).hardlink_to(written)
    found.export(stage, tmp_path / "task/assets", Path("../task/assets"))
    assert {(stage / name).read_text() for name in ("tool.log", "out", "alias", "data/own")} == {"new"}
    assert os.access(stage / "tool.log", os.X_OK) and written.stat().st_mode == mode


@pytest.fixture
def old_run(tmp_path, monkeypatch):
    """A run of 0.2.0. Its task.repo is /proc/self/cwd/repo."""
    with tarfile.open(Path(__file__).parents[1] / "fixtures/format-1-repository.tar.gz") as tar:
        tar.extractall(tmp_path, filter="tar")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "run"


def test_an_old_run_takes_its_assets_from_the_checkout_or_else_from_best(tmp_path, old_run, repo):
    git(tmp_path, "init", "-q")
    put(repo, {"train.log": "from the checkout"})
    (repo / "rows.csv").unlink()
    put(old_run, {"task/assets/rows.csv": "left by a kill"})
    assert migrate(old_run) == []
    shutil.rmtree(repo)
    assert migrate(old_run) == migrate(tmp_path / "another kind of run") == []
    found = Repository.load(old_run / "task")
    found.export(
        stage := put(old_run / "stage", found.files), old_run / "task/assets", Path("../task/assets")
    )
    assert (found.patch_prefix, (stage / "train.log").read_text()) == ("repo/", "from the checkout")
    assert subprocess.check_output([sys.executable, "eval.py"], cwd=stage) == b"error: 5.0\n"


def test_an_old_answer_stops_linking_into_the_checkout(old_run, repo):
    manifest = old_run / "task/repository.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"linked": {"big.bin": ["big.bin"]}}))
    (old_run / "best/big.bin").symlink_to(put(repo, {"big.bin": "weights"}) / "big.bin")
    migrate(old_run)
    shutil.rmtree(repo)
    assert (old_run / "best/big.bin").read_text() == "weights"


def test_an_old_run_whose_checkout_is_gone_says_what_its_patch_may_need(old_run, repo):
    shutil.rmtree(repo)
    assert "--directory=SUBFOLDER" in migrate(old_run)[0]


def test_an_old_run_goes_on_without_assets_that_are_lost(old_run, repo):
    manifest = old_run / "task/repository.json"
    linked = {"data": ["data/kept", "data/lost"], "big.bin": ["big.bin"]}
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"linked": linked}))
    shutil.rmtree(repo)
    (put(old_run / "best", {"data/kept": ""}) / "train.log").unlink()
    with pytest.raises(InputError, match=r"needs train.log, data/lost, big.bin from .* Put it back"):
        migrate(old_run)
    repo.mkdir()
    (notice,) = migrate(old_run)
    assert notice.endswith("train.log, data/lost, big.bin.")
    found = Repository.load(old_run / "task")
    assert (found.assets, found.stored) == (["rows.csv", "data"], ["rows.csv", "data/kept"])
