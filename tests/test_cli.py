"""Settings, and bad input: one message, exit status 2, nothing written."""

import sys
from operator import attrgetter
from pathlib import Path

import pytest
from author import write_task
from harness import mars_ray
from model_server import Answer, ModelServer
from omegaconf import OmegaConf

from mars_ray import cli
from mars_ray.config import CONF, roles, settings_from
from mars_ray.settings import Settings


@pytest.fixture
def refused(tmp_path, monkeypatch, capsys):
    write_task(tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GEMINI_API_KEY", raising=False)

    def run(*arguments):
        before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
        monkeypatch.setattr(sys, "argv", ["mars-ray", *arguments])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        message = capsys.readouterr().err
        assert exit.value.code == 2 and message.count("\n") == 1
        assert before == {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
        return message

    return run


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("task.data=nowhere", "no folder or file"),
        ("task.data=null", "Give task.data"),
        ("task.target=price", "price"),
        ("budget.tim=5m", "Did you mean budget.time?"),
        ("+budget.extra=1", "budget.extra: no such setting"),
        ("budget.time=-5s", "budget.time: Input should be greater than 0"),
        ("budget.time=soon", "90s, 30m or 24h"),
        ("+llm.roles.imrpove=small", "llm.roles.imrpove: no such setting"),
        ("budget.usd=-1", "budget.usd"),
        ("seed=0,1", "add -m"),
        ("llm=parrot", "Choose from: anthropic, gemini"),
        ("llm=openai/gpt", "There is no llm=openai/gpt."),
        ("llm.efforts={impruve:high}", "llm.efforts.impruve"),
        ("llm=null", "chosen by its name"),
        ("+experiment=w", "with no +"),
        ("task.data=", "task.data is empty"),
        ("llm=gemini", "llm=offline"),
        ("llm.client=no.Such", "llm.client"),
        ("task.evaluate=make", "need task.repo"),
        ("run_dir=data", "not an empty folder"),
        ("execution.python=/no/python", "execution.python"),
    ],
)
def test_bad_input(refused, setting, message):
    base = [word for word in ("task.data=data", "llm=offline") if word.split("=")[0] != setting.split("=")[0]]
    assert message in refused("run", *base, setting)


@pytest.mark.parametrize(
    "setting", ["llm.api_key={}", "+llm.api_key={}", "llm.key_variable={}", "llm.api_base=http://h/?k={}"]
)
def test_a_key_typed_as_a_setting_is_refused_and_not_repeated(refused, setting):
    assert "sk-secret" not in refused("run", "task.data=data", setting.format("sk-secret"))


def test_a_folder_that_holds_a_run_is_left_alone(refused):
    Path("run").mkdir()
    Path("run/journal.jsonl").write_text("{}\n")
    assert "holds another run" in refused("run", "task.data=data", "llm=offline", "run_dir=run")
    assert "holds no run" in refused("resume", "data") and "holds no run" in refused("finish", "data")


@pytest.mark.parametrize(
    "text", ["Predict y, the price (in $), from x: it's hard!", "echo ${HOME} \\", "'a' or 'b'", "\\${a}"]
)
def test_a_goal_needs_no_quoting_for_hydra(text):
    assert settings_from(["task.data=d é/(1)", f"task.goal={text}"]).task.goal == text


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("execution.python=~/é (1)/python", Path.home() / "é (1)/python"),
        ("execution.read=[~/a, /b c]", [Path.home() / "a", Path("/b c")]),
        ("task.data=/a/[old]/x=1", Path("/a/[old]/x=1")),
        ("task.data='/a,b'", Path("/a,b")),
        ("++task.data=2024_01_05", Path("2024_01_05").absolute()),
        ("task.data=~/${search.rule}", Path.home() / "ranked"),
        ("task.target=1.50", "1.50"),
        ("task.target=weight [kg]", "weight [kg]"),
        ("task.target=[Größe,price ($),true]", ["Größe", "price ($)", "true"]),
        ("task.target=null", None),
        ("execution.read=/data/vectors", [Path("/data/vectors")]),
    ],
)
def test_paths_and_columns_are_taken_as_typed(setting, expected):
    assert attrgetter(setting.split("=")[0].lstrip("+"))(settings_from([setting])) == expected


@pytest.mark.parametrize("address", ["ray://127.0.0.1:10001", "http://127.0.0.1:8265", "local"])
def test_an_address_that_ray_would_misread_is_refused(refused, address):
    assert "HEAD:6379" in refused("check", "llm=offline", f"resources.address={address}")


def test_the_config_and_the_settings_have_the_same_defaults():
    composed = settings_from(["run_dir=/run", "llm=local", "search=mars", "llm.api_base=null"])
    llm = {"model": composed.llm.model, "roles": dict.fromkeys(roles())}
    typed = ["run_dir", "llm=local", "search=mars", "llm.api_base"]
    assert composed == Settings(task={}, llm=llm, run_dir="/run", typed=typed)
    listed = OmegaConf.to_container(OmegaConf.load(CONF / "config.yaml"))
    assert all(
        listed[name].keys() == keys.keys()
        for name, keys in composed.model_dump().items()
        if isinstance(keys, dict)
    )


def test_presets():
    assert settings_from([]).search.turns > 1 and settings_from([]).memory.revise
    assert settings_from(["search=mars"]).search.turns == 1
    assert settings_from([]).search.runs_commands and not settings_from(["llm=offline"]).search.runs_commands
    assert settings_from(["search=vanilla"]).search.w == 0
    assert settings_from(["search=greedy"]).search.rule == "greedy"
    assert settings_from(["resources=mars_plus"]).resources.gpus == 2


def test_check_shows_the_machine_and_tries_the_model():
    with ModelServer(lambda system, user: Answer("Incorrect API key provided", 401)) as server:
        settings = (
            "task=example",
            "llm=local",
            "search=mars",
            f"llm.api_base={server.url}",
            "resources.slots=2",
        )
        crowded = {"RAY_memory_usage_threshold": "0.001"}  # Ray's monitor would now kill every worker
        shown = mars_ray("check", *settings, status=1, env=crowded).stdout
    assert "Slots: 2" in shown and "scikit-learn" in shown and "log_loss" in shown
    assert "does not answer" in shown and ("bubblewrap" in shown or "landlock" in shown)


@pytest.mark.parametrize(
    ("system", "advice"), [("Darwin", "macOS. Use a Linux container"), ("Windows", "WSL2")]
)
@pytest.mark.parametrize("words", ["run task.data=data", "check", "resume run", "predict run data out.csv"])
def test_another_system_is_told_so_at_once(refused, monkeypatch, system, advice, words):
    monkeypatch.setattr("platform.system", lambda: system)
    assert advice in refused(*words.split())


def test_a_missing_git_is_named(tmp_path):
    assert (
        "git is not installed"
        in mars_ray("run", "task=example", status=2, env={"PATH": str(tmp_path)}).stderr
    )
