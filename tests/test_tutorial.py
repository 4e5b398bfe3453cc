"""The commands of docs/tutorial.md, as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from harness import PATIENCE, assert_whole, result
from sklearn.metrics import roc_auc_score

CHECKOUT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_tutorial_gives_predictions_that_are_as_good_as_it_says(tmp_path):
    (tmp_path / "scripts").symlink_to(CHECKOUT / "scripts")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for block in re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs/tutorial.md").read_text(), re.S):
        subprocess.run(["bash", "-ec", block], cwd=tmp_path, env=env, check=True, timeout=2 * PATIENCE)
    truth, scores = (pd.read_csv(tmp_path / name) for name in ("shop/july/customers.csv", "scores.csv"))
    both = scores.merge(truth, on="customer_id")
    low, high = result(tmp_path / "runs/june")["final_interval"]
    assert len(both) == 1000 and 0.7 < low < roc_auc_score(both.churned_y, both.churned_x) < high
    assert assert_whole(tmp_path / "runs/july").nodes[1].action == "carried"
