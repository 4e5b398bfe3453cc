"""A layout and a metric that only the model can make sense of."""

import json

from author import Author
from harness import assert_whole, result
from scripted import search

from mars_ray.solution.blocks import Write, render

SPLITTER = """\
from pathlib import Path

Path("out").mkdir(exist_ok=True)
rows = {f.name: [[p.stem, *p.read_text().split()] for p in sorted(f.iterdir())] for f in Path("data").iterdir()}
tables = {
    "train": [["id", "x", "y"], *rows["old"]],
    "test": [["id", "x"], *rows["new"]],
    "sample_submission": [["id", "y"], *([id, "0"] for id, _ in rows["new"])],
}
for name, table in tables.items():
    Path(f"out/{name}.csv").write_text("".join(",".join(row) + "\\n" for row in table))
"""
SCORER = """\
import csv

answers, given = ([float(row["y"]) for row in csv.DictReader(open(name))] for name in ("answers.csv", "submission.csv"))
print({sign}max(abs(a - b) for a, b in zip(answers, given)))
"""


class Preparer(Author):
    """The rules take the two folders for classes. Its first scorer has the wrong sign."""

    def decide(self, user):
        return json.dumps(
            {"metric": "worst_error", "higher_is_better": False, "prediction": "number"}
            | {"split": "random", "misread": True}
        )

    def splitter(self, user):
        return render(Write("split.py", SPLITTER))

    def scorer(self, user):
        return render(Write("score.py", SCORER.format(sign="" if "It was refused" in user else "-")))

    def slope(self):
        return 2


def test_the_model_writes_a_splitter_and_a_scorer_and_they_are_checked(tmp_path, run_dir):
    for number in range(60):
        path = tmp_path / "data" / ("old" if number < 50 else "new") / f"r{number}.dat"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            f"{number % 7} {2 * (number % 7) + 3 * (-1) ** number}" if number < 50 else f"{number}"
        )
    more = "task.goal=Each file has x, and in old/ also y. Minimise the worst error.", "budget.nodes=1"
    search(author := Preparer(), tmp_path / "data", run_dir, *more)
    state = assert_whole(run_dir)
    assert (state.task.metric, state.best.score) == ("worst_error", 3)
    assert not list((run_dir / "input").rglob("*.dat"))  # they share the rows' ids, and hold the answers
    assert len(author.asked("splitter")) == 1 and len(author.asked("scorer")) == 2
    assert (run_dir / "submission.csv").read_text().splitlines()[:2] == ["id,y", "r50,100"]


def test_a_perfect_score_ends_a_long_search(tmp_path, run_dir):
    class Exact(Author):
        def slope(self):
            return 2

    (data := tmp_path / "exact.csv").write_text(
        "id,x,y\n" + "".join(f"{n},{n},{2 * n}\n" for n in range(7000))
    )
    more = (
        "task.target=y",
        "task.metric=rmse",
        "budget.time=24h",
        "search.max_in_flight=1",
        "search.modular=false",
    )
    search(Exact(), data, run_dir, *more)
    state = assert_whole(run_dir)
    assert (state.stopped.reason, state.best.score, len(state.nodes)) == ("useless", 0, 1)
    assert "Node 1 has a perfect score" in state.stopped.detail
    warnings = result(run_dir)["warnings"]
    assert "task.exclude=x" in warnings[0] and "all but perfect" in warnings[1]
    kinds = [
        json.loads(line).get("text", line) for line in (run_dir / "journal.jsonl").read_text().splitlines()
    ]
    assert kinds.index(warnings[0]) < next(n for n, line in enumerate(kinds) if '"role":"decide"' in line)
