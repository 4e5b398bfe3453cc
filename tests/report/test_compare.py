import numpy as np
import pyarrow.parquet as pq
import pytest
from report.scripted_run import ScriptedRun

from mars_ray.config import settings_from
from mars_ray.errors import InputError
from mars_ray.report.compare import find_runs, write_comparison
from mars_ray.store import events as e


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
    assert [(row["table"], row["score_mean"]) for row in rows] == [(1, 0.9), (2, 0.4), (3, 0.3), (4, 0.8)]
    assert [row["unfinished_runs"] for row in rows] == [1, 0, 0, 0]
    assert all(row["score_sd"] is None for row in rows)


def test_a_destination_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"Cannot write .*file/comparison\.parquet"):
        write_comparison([finished(tmp_path / "a", 0.9)], tmp_path / "file")


def assessed(path, score, replicates=(), key="rows", typed=()):
    settings = settings_from(["task.data=/data", f"run_dir={path}", *typed]).model_dump()
    run = ScriptedRun(path, **settings).prepare(final_key=key)
    if run.node(score) and score is not None:
        run.add(e.Answered, source="search", weights={1: 1}, score=score)
        final = {
            "score": score,
            "interval": (score - 0.05, score + 0.05),
            "method": "",
            "replicates": list(replicates),
        }
        final |= {"baseline": None, "baseline_name": "", "gain_interval": None}
        run.add(e.Assessed, weights={1: 1}, rerun=False, assessment=final)
    return run.stop()


def test_scores_on_other_rows_are_not_ranked(tmp_path, capsys):
    runs = [
        assessed(tmp_path / key, score, key=key, typed=[f"budget.time={key}"])
        for key, score in (("1h", 0.6), ("2h", 0.9))
    ]
    assert [(row["table"], row["difference"]) for row in table(runs, tmp_path)] == [(1, None), (2, None)]
    assert "(budget.time=3600) are not ranked" in capsys.readouterr().out


def test_presets_have_their_names_and_one_that_mostly_failed_is_not_first(tmp_path):
    scores = {"search=mars": [0.95, None, None], "search=greedy": [0.7, 0.71, 0.72]}
    runs = [
        assessed(tmp_path / f"{preset}{seed}", score, typed=[preset, f"seed={seed}", "budget.nodes=1"])
        for preset, own in scores.items()
        for seed, score in enumerate(own)
    ]
    assert [(row["settings"], row["failed_runs"]) for row in table(runs, tmp_path)] == [
        ("search=greedy", 0),
        ("search=mars", 2),
    ]


def test_a_difference_is_judged_on_the_rows_that_both_share(tmp_path, capsys):
    shared, own = np.random.default_rng(0).normal(0, 0.004, (2, 40))
    cases = {"0": (0.8, shared), "-0.1": (0.78, shared + own / 10), "-0.2": (0.77, own)}
    runs = [
        assessed(tmp_path / w, score, score + noise, typed=[f"search.w={w}"])
        for w, (score, noise) in cases.items()
    ]
    assert [row["beyond_noise"] for row in table(runs, tmp_path)] == [None, True, False]
    assert "-0.02, beyond noise" in capsys.readouterr().out


def test_runs_are_seeds_of_one_row_only_on_the_same_data(tmp_path):
    cases = [("/a", "old", 0), ("/copy", "old", 1), ("/a", "edited", 2)]
    runs = [
        finished(
            tmp_path / str(seed),
            0.8,
            {"data_key": key, "validation_key": "rows"},
            task={"data": path},
            seed=seed,
        )
        for path, key, seed in cases
    ]
    assert [(row["task.data"], row["runs"]) for row in table(runs, tmp_path)] == [
        ("/a", 2),
        ("/a (version 2)", 1),
    ]
