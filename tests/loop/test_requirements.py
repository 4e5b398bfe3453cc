"""Searches whose solutions ask for packages."""

import shutil

import pytest
from author import MODEL, Author, TwoSteps
from harness import assert_whole, events, result
from loop.test_repository import evaluated, make
from recordings import LAYOUT, SCORER, Layer, write_recordings
from scripted import resume, search

from mars_ray import api
from mars_ray.config import settings_from
from mars_ray.errors import InputError
from mars_ray.solution.blocks import Write, render


class Chemist(TwoSteps):
    """Asks for each of `wishes` in turn, and both its steps import rdkit."""

    def __init__(self, *wishes):
        super().__init__(extra="import rdkit")
        self.wishes = list(wishes)

    def main(self, user):
        code = super().main(user).replace("import csv, json, os\nslope", "import csv, json, os, rdkit\nslope")
        return code + render(
            Write("requirements.txt", self.wishes.pop(0) if self.wishes[1:] else self.wishes[0])
        )


def test_a_refused_package_costs_no_node_and_an_installed_one_ships(index, data, run_dir, tmp_path):
    author = Chemist("squatter", "gensim", "rdkit")
    search(author, data, run_dir, "budget.nodes=1", "search.modular=false")
    assert "names squatter, which is not among" in author.asked("main")[1]
    assert "No wheels fit" in author.asked("main")[2] and "squatter" not in index.asked
    index.close()
    resume(author, run_dir, "budget.nodes=2")
    assert [node.status for node in assert_whole(run_dir).nodes.values()] == ["valid"] * 2
    assert result(run_dir)["final_score"] and result(run_dir)["submission_source"].endswith("rerun")
    assert {"rdkit==1", "helper==1"} < set((run_dir / "best/requirements.txt").read_text().split())
    assert len(api.load(run_dir).predict(data / "test.csv")) == 30
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(InputError, match="cannot be run on this machine"):
        api.load(run_dir).predict(data / "test.csv")


def test_with_no_index_the_author_is_told(index, data, run_dir):
    index.close()
    author = Chemist("rdkit", "")
    search(author, data, run_dir, "budget.nodes=1", "search.modular=false")
    assert "Packages cannot be installed now" in author.asked("main")[1]


def test_installs_can_be_turned_off(index, data, run_dir):
    search(
        Chemist("rdkit"), data, run_dir, "budget.nodes=1", "search.modular=false", "execution.install=false"
    )
    assert "No module named 'rdkit'" in assert_whole(run_dir).nodes[1].problem and not index.asked
    assert "Nothing else can be installed" in next(run_dir.glob("calls/*-main.txt")).read_text()


@pytest.mark.parametrize(("own", "imported"), [("-e .\nsquatter\nnumpy==1", "squatter"), ("gensim", "os")])
def test_a_repository_gets_its_own_requirements_or_goes_on_without(index, tmp_path, run_dir, own, imported):
    class Adding(Author):
        def improve(self, user):
            more = render(Write("requirements.txt", f"{own}\nrdkit")) if self.asked("improve")[1:] else ""
            return super().improve(user) + more

    evaluate = f"import model, {imported}\nprint(abs(model.predict(1) - 2))\n"
    repo = make(
        tmp_path / "repo", {"eval.py": evaluate, "model.py": MODEL.format(slope=9), "requirements.txt": own}
    )
    evaluated(author := Adding(), repo, run_dir, "budget.nodes=3", "search.max_in_flight=1")
    assert [node.status for node in assert_whole(run_dir).nodes.values()] == ["valid"] * 3
    assert len(author.asked("improve")) == 2
    told = " ".join(event["text"] for event in events(run_dir, "notice"))
    assert ("is not installed" in told) == (own == "gensim") and "rdkit" in told


def test_a_layout_script_and_its_scorer_may_ask_too(index, tmp_path, run_dir):
    files = {
        "layout.py": LAYOUT + "import rdkit\n",
        "score.py": "import rdkit\n" + SCORER,
        "requirements.txt": "rdkit",
    }
    author = Layer()
    author.splitter = lambda user: "".join(render(Write(*each)) for each in files.items())
    write_recordings(data := tmp_path / "recordings")
    search(author, data, run_dir, "budget.nodes=1", "search.modular=false")
    assert len(api.load(run_dir).predict(data)) == 20 and result(run_dir)["final_score"]
    assert "rdkit==1" in (run_dir / "best/requirements.txt").read_text()


def test_prompts_say_what_can_be_had(index, data, run_dir, tmp_path):
    (words := tmp_path / "words").mkdir()
    more = f"execution.read={words}", "execution.env={WORDS:private}", "execution.packages=squatter"
    search(Author(), data, run_dir, "budget.nodes=1", "search.modular=false", *more)
    prompt = next(run_dir.glob("calls/*-main.txt")).read_text()
    assert all(text in prompt for text in ("lightgbm", "squatter.", str(words), "WORDS", "timm/resnet18"))
    assert "private" not in prompt
    with pytest.raises(InputError, match="HOME is no variable"):
        settings_from(["execution.env={HOME:/}"])
