"""Whole searches by the offline model, on a forecast and on entities with events."""

import numpy as np
import pandas as pd
import pytest

from mars_ray import api
from mars_ray.config import settings_from
from mars_ray.errors import InputError
from mars_ray.llm.model import load_model
from mars_ray.loop.in_process import InProcess
from mars_ray.search.policy import ExtendedPolicy


def search(data, *more):
    usual = "llm=offline", "budget.nodes=1", "task.folds=1", f"task.data={data}", f"run_dir={data.parent}/run"
    return api.start(settings_from([*usual, *more]), backend=InProcess(load_model, ExtendedPolicy))


@pytest.mark.parametrize(("step", "form", "season"), [("W-MON", "%d.%m.%Y", 52), ("MS", "%b %Y", 12)])
def test_a_forecast_beats_last_seasons_values(tmp_path, step, form, season):
    random, steps = np.random.default_rng(0), np.arange(3 * season + 8)
    wave = 20 * np.sin(2 * np.pi * steps / season)
    units = (
        np.array([[100], [300], [200]]) + wave + steps * 30 / season + random.normal(0, 3, (3, len(steps)))
    )
    dates = pd.date_range("2021-01-01", periods=len(steps), freq=step).strftime(form)
    rows = pd.DataFrame(
        {"When": np.tile(dates, 3), "Shop": np.repeat([7, 8, 9], len(steps)), "Units": units.ravel()}
    )
    is_past = np.tile(steps < 3 * season, 3)
    (data := tmp_path / "data").mkdir()
    rows[is_past].round(1).to_csv(data / "sales.csv", index=False, sep=";", decimal=",")
    run = search(data, "task.horizon=8", "task.target=units", "task.sealed_share=0.05")
    result, forecast = run.result, pd.read_csv(run.path / "submission.csv")
    assert result.final_score < result.final_baseline_score and "repeating the last" in result.final_note
    asked = rows[~is_past].assign(When=pd.to_datetime(rows.When, format=form))[::-1]
    assert run.predict(asked).Units[::-1].tolist() == pytest.approx(forecast.Units.tolist())
    assert forecast[["When", "Shop"]].values.tolist() == rows[~is_past][["When", "Shop"]].values.tolist()
    truth, last_season = units[:, -8:].ravel(), units[:, -8 - season : -season].ravel()
    ours, naive = abs(forecast.Units - truth).mean(), abs(last_season - truth).mean()
    assert ours < naive / 3 and result.submission_source == "rerun"


def test_events_are_summarised_for_each_customer(tmp_path):
    random = np.random.default_rng(0)
    who = random.integers(300, size=2000)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(90, size=2000), "D")
    events = pd.DataFrame(
        {"customer_id": who, "at": days, "kind": random.choice(["buy", "complain"], 2000), "paid": 5}
    )
    complaints = np.bincount(who, events.kind == "complain", 300)
    (data := tmp_path / "data").mkdir()
    events.to_csv(data / "events.csv", index=False)
    pd.DataFrame({"id": range(300), "churn": (complaints > 3) * 1}).to_csv(
        data / "customers.csv", index=False
    )
    run = search(data, "task.goal=Predict churn. Scored by AUC.")
    assert run.result.final_score > 0.95 and not (run.path / "submission.csv").exists()
    (new := tmp_path / "new").mkdir()
    pd.DataFrame({"ID": ["a", "b"]}).to_csv(new / "next week.csv", index=False)
    with pytest.raises(InputError, match=r"also needs 'events\.csv'"):
        run.predict(new)
    events[:9].assign(customer_id="b", kind="Complain ").to_csv(new / "Events.csv", index=False)
    quiet, unhappy = run.predict(new).churn
    assert quiet < 0.5 < unhappy
    pd.DataFrame({"id": range(900, 950)}).to_csv(new / "next week.csv", index=False)
    with pytest.raises(InputError, match="entries for 0% of these rows"):
        run.predict(new)
