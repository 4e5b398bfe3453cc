"""What a layout script may import, and the paths and kinds of its files."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from problem.builders import read, to_csv, without

from mars_ray.problem.data.read.kinds import kinds_of
from mars_ray.problem.data.scripted.helpers import copy_rows
from mars_ray.problem.data.scripted.plan import matching

CELLS = ["", "NA", "null", "?", "007", "1.50", " a ", 'say "so"', "a,b", "two\nlines", "é"]


@pytest.mark.parametrize("seed", range(20))
def test_copied_rows_keep_every_cell(tmp_path, seed):
    draw = random.Random(seed)
    cells = CELLS[: draw.randint(3, len(CELLS))]
    rows = [{"id": f"{n % 9:02}", "a": draw.choice(cells), "b,c": draw.choice(cells)} for n in range(30)]
    ids, drop = (
        draw.sample([f"{n:02}" for n in range(9)], draw.randint(1, 9)),
        draw.sample(list(rows[0]), seed % 3),
    )
    (tmp_path / "all.csv").write_bytes(to_csv(rows))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "all.parquet")
    for suffix in ("csv", "parquet"):
        copy_rows(tmp_path / f"all.{suffix}", tmp_path / f"out/some.{suffix}", "id", ids, drop)
    expected = without([row for row in rows if row["id"] in ids], *drop)
    assert (
        read(tmp_path / "out/some.csv")
        == pq.read_table(tmp_path / "out/some.parquet").to_pylist()
        == expected
    )
    assert (tmp_path / "out/some.csv").is_symlink() == (len(ids) == 9 and not drop)


def test_a_path_is_a_file_a_folder_or_a_pattern():
    names = ["test.csv", "test/1.png", "test_2/a/b.png", "tests.txt", "scan [1].tif"]
    assert matching(names, ["test"]) == matching(names, ["test/"]) == ["test/1.png"]
    assert matching(names, ["test_*", "*.csv", "scan [1].tif"]) == [
        "test.csv",
        "test_2/a/b.png",
        "scan [1].tif",
    ]
    assert matching(names, []) == []


def test_files_fall_into_few_kinds():
    names = [
        f"{part}/1.2.{n}/{leaf}"
        for part in ("train", "test")
        for n in range(50)
        for leaf in ("x.npy", "y.npy")
    ]
    names += [f"slides/f{n}a{end}" for n in range(9) for end in (".json", "-outline.json")] + ["train.csv"]
    names += [f"birds/{a}{b}/{b}{a}{c}.jpg" for a in "abcdefg" for b in "hijklm" for c in "xy"]
    assert {kind: len(own) for kind, own in kinds_of(names).items()} == {
        "train.csv": 1,
        "slides/*.json": 9,
        "slides/*-outline.json": 9,
        "birds/*/*.jpg": 84,
        **{f"{part}/*/{leaf}": 50 for part in ("train", "test") for leaf in ("x.npy", "y.npy")},
    }
