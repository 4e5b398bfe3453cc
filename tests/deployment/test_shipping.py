"""A copy of best/ on a machine that has neither the run, its data nor mars_ray."""

import os
import shutil
import subprocess
import sys
import venv

import numpy as np
import pandas as pd
import pytest

from mars_ray import api
from mars_ray.config import settings_from
from mars_ray.loop.in_process import InProcess


@pytest.mark.slow  # it installs packages, so it needs an index
def test_a_blend_predicts_in_a_fresh_environment(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(900, 8)).round(3)).add_prefix("x")
    rows = rows.assign(y=(rows.sum(axis=1) + 3 * np.sign(rows.x0 * rows.x1) + 2 * abs(rows.x2)).round(2))
    rows.insert(0, "Ref ID", [f"{n:05}" for n in range(900)])
    rows[:800].to_csv(tmp_path / "data.csv", index=False, sep=";", decimal=",")
    rows[800:].drop(columns="y").to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    task = f"task.data={tmp_path}/data.csv", "task.target=y", "task.folds=1", f"run_dir={tmp_path}/run"
    search = (
        "llm=offline",
        "budget.nodes=3",
        "search.max_in_flight=1",
        "search.n_s=1",
        "search.n_i=1",
        "memory.k_m=0",
    )
    run = api.start(settings_from([*task, *search]), backend=InProcess())
    assert run.result.submission_source == "blend_rerun"
    expected = run.predict(tmp_path / "new.csv")

    best = shutil.copytree(run.path / "best", tmp_path / "best", symlinks=True)
    shutil.rmtree(run.path), (tmp_path / "data.csv").unlink()
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    install = "install", "--quiet", "--no-compile", "-r", best / "requirements.txt"
    subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
    alone = {"cwd": best, "env": {"PATH": os.defpath}}
    assert subprocess.run([python, "-c", "import mars_ray"], capture_output=True, **alone).returncode
    assert "python deploy DATA OUT.csv" in (best / "README.md").read_text()
    subprocess.run([python, "deploy", tmp_path / "new.csv", "out.csv"], check=True, **alone)
    found = pd.read_csv(best / "out.csv", dtype={"Ref ID": str})
    assert found["Ref ID"].tolist() == rows["Ref ID"][800:].tolist()
    assert found.y.tolist() == pytest.approx(expected.y.tolist())
    assert np.corrcoef(found.y, rows.y[800:])[0, 1] > 0.7
