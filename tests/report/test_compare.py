import pyarrow.parquet as pq
import pytest
from report.scripted_run import ScriptedRun

from mars_ray.errors import InputError
from mars_ray.report.compare import find_runs, write_comparison


def finished(path, score, facts=None, **settings):
    run = ScriptedRun(path, **settings).prepare(**facts or {})
    run.node(score)
    return run.stop()


def table(runs, destination):
    write_comparison(runs, destination)
    return pq.read_table(destination / "comparison.parquet").to_pylist()


def test_a_sweeps_folder_expands_in_order_and_no_run_counts_twice(tmp_path):
    for name in ("10", "2", "0"):
        ScriptedRun(tmp_path / name)
    assert [run.path.name for run in find_runs([tmp_path, tmp_path / "2"])] == ["0", "2", "10"]


def test_a_path_with_no_run_is_named(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "missing", tmp_path / "file"):
        with pytest.raises(InputError, match=f"{path} holds no run"):
            find_runs([path])


def test_seeds_are_pooled_under_the_settings_that_differ(tmp_path, capsys):
    results = [(0, 0, 0.6), (0, 1, 0.7), (0, 2, None), (-0.07, 0, 0.8), (-0.07, 1, 0.9)]
    runs = [
        finished(tmp_path / str(number), score, search={"w": w}, seed=seed)
        for number, (w, seed, score) in enumerate(results)
    ]
    best, other = table(runs, tmp_path / "new")
    assert [key for key in best if "." in key] == ["search.w"]
    assert (best["search.w"], best["score_mean"]) == (-0.07, pytest.approx(0.85))
    assert (other["score_mean"], other["score_sd"]) == pytest.approx((0.65, 0.005**0.5))
    assert (other["runs"], other["scored_runs"], other["scores"]) == (3, 2, [0.6, 0.7, None])
    out = capsys.readouterr().out
    assert "search.w=-0.07" in out and "2 of 3" in out and "no valid solution: 1 run" in out


def test_different_tasks_and_metrics_are_never_averaged(tmp_path):
    loss = {"metric": "log loss", "higher_is_better": False}
    runs = [
        finished(tmp_path / "a", 0.9),
        finished(tmp_path / "b", 0.4, loss, task={"data": "/data/task", "target": "y"}),
        finished(tmp_path / "c", 0.3, loss, task={"data": "/data/task", "target": ["y", "z"]}),
        finished(tmp_path / "d", 0.8, task={"data": "/data/other"}),
        ScriptedRun(tmp_path / "e").folder,
    ]
    rows = table(runs, tmp_path)
    assert [row["score_mean"] for row in rows] == [0.9, 0.3, 0.4, 0.8, None]
    assert [row["unfinished_runs"] for row in rows] == [0, 0, 0, 0, 1]
    assert all(row["score_sd"] is None for row in rows)


def test_a_destination_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"Cannot write .*file/comparison\.parquet"):
        write_comparison([finished(tmp_path / "a", 0.9)], tmp_path / "file")
