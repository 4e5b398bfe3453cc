"""The command line. Heavy imports wait inside each verb, so that help and status are quick."""

import argparse
import os
import shlex
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from mars_ray.errors import InputError, Stop
from mars_ray.system import require_git, require_linux

if TYPE_CHECKING:
    from mars_ray.api import RunRecord

RUN_HELP = """\
settings, as key=value (docs/configuration.md lists them all):
  task.data=DIR           the data; its description.md is the goal (or task=example)
  task.target=COLUMN      where task.data is one table
  task.repo=DIR task.evaluate='python eval.py' task.higher_is_better=false
                          improve your own repository instead
  llm=gemini              or openai, anthropic, local, offline
  budget.time=24h budget.usd=100 budget.nodes=N
                          the first limit reached ends the search
  resources=auto          or cpu, a100, mars_plus; resources.slots=N runs N solutions at once
  start_from=RUN          begin with an earlier run's leaders, lessons and task settings
  run_dir=DIR             where results go; by default a new folder in runs/

exit status: 0 with a valid solution, 2 for bad input or settings, 1 otherwise"""


def main() -> None:
    began = time.monotonic()
    options, rest = _parser().parse_known_args()
    if rest:  # argparse takes no more settings once a flag has come between them
        if "settings" not in options or any(word.startswith("-") for word in rest):
            _parser().parse_args()
        options.settings += rest
    try:
        if options.verb not in (_status, _report) or os.name == "nt":  # those two only read a run
            require_linux()
        if options.verb not in (_status, _predict):
            require_git()
        status = options.verb(options, began)
    except InputError as error:
        status = _complain(error)
    except OSError as error:  # such as a disk that is still full
        print(f"mars-ray: {error}", file=sys.stderr)
        status = 1
    except Stop as stop:  # Ray did not start for a check
        print(f"mars-ray: {stop.detail}", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        status = 1
    sys.exit(status)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mars-ray", description="Search for the code that solves a machine-learning task best."
    )
    verbs = parser.add_subparsers(required=True, metavar="VERB")

    def verb(
        function: Callable[[argparse.Namespace, float], int], text: str, epilog: str | None = None
    ) -> argparse.ArgumentParser:
        name, form = function.__name__.removeprefix("_"), argparse.RawDescriptionHelpFormatter
        sub = verbs.add_parser(name, help=text, description=text, epilog=epilog, formatter_class=form)
        sub.set_defaults(verb=function)
        return sub

    run = verb(_run, "start a search", RUN_HELP)
    run.add_argument(
        "-m", "--multirun", action="store_true", help="sweep, as in -m search.w=0,-0.07 seed=0,1"
    )
    run.add_argument("settings", nargs="*", metavar="key=value")
    check = verb(_check, "try what a run would use, and estimate what it would cost")
    check.add_argument("settings", nargs="*", metavar="key=value", help="as for run")
    resume = verb(_resume, "go on with a run that was stopped or killed")
    resume.add_argument("run", type=Path, metavar="RUN")
    resume.add_argument(
        "settings",
        nargs="*",
        metavar="key=value",
        help="budgets, as new totals; llm, resources and execution",
    )
    hint = verb(_hint, "advise the authors of a live or stopped run, and open a step that acts on it")
    hint.add_argument("run", type=Path, metavar="RUN")
    hint.add_argument("text", metavar="'TEXT'")
    finish = verb(_finish, "blend and rerun the answer of a live or stopped run now; needs no model")
    finish.add_argument("run", type=Path, metavar="RUN")
    predict = verb(_predict, "predict new rows with a run's answer, in the sandbox and with no training")
    predict.add_argument("run", type=Path, metavar="RUN_OR_BEST")
    predict.add_argument("data", type=Path, metavar="DATA", help="a table or a folder, as your test data was")
    predict.add_argument("out", type=Path, metavar="OUT.csv")

    status = verb(_status, "show how a run is doing, from any shell")
    status.add_argument("run", type=Path, metavar="RUN")
    status.add_argument("--json", action="store_true", help="for programs")
    report = verb(_report, "rebuild a run's report.html, or compare several runs or a sweep")
    report.add_argument("runs", type=Path, nargs="+", metavar="RUN")
    return parser


def _run(options: argparse.Namespace, began: float) -> int:
    from mars_ray.config import settings_from

    if options.multirun:
        return _sweep(options.settings)
    settings = settings_from(options.settings)
    from mars_ray.api import start

    return _exit_status(start(settings, began))


def _sweep(overrides: list[str]) -> int:
    """Run a sweep through Hydra's multirun. A run that fails does not end it; a signal does."""
    import hydra
    from hydra.core.hydra_config import HydraConfig
    from omegaconf import DictConfig

    from mars_ray.api import start
    from mars_ray.config import CONF, as_typed, checked, explained, resolved

    statuses: list[int] = []
    roots: list[Path] = []
    refusals: set[str] = set()
    prepared: dict[str, Path] = {}  # by task: a model that was asked again might choose another split

    def run(config: DictConfig, number: int) -> "RunRecord":
        settings = checked(resolved(config), HydraConfig.get().overrides.task)
        # The default run_dir differs by the second.
        root = roots[0] if roots and "now:" in str(config._get_node("run_dir")) else settings.run_dir
        if root not in roots:
            if any(root.glob("journal.jsonl")) or any(root.glob("*/journal.jsonl")):
                raise InputError(f"{root} holds other runs. Choose another run_dir.")
            roots.append(root)
        print(f"\nSweep run {number}: {' '.join(HydraConfig.get().overrides.task)}", flush=True)
        settings = settings.model_copy(update={"run_dir": root / str(number)})
        task = repr((settings.task, settings.start_from))
        record = start(settings, split_of=prepared.get(task))
        if record.result.metric:
            prepared.setdefault(task, record.path)
        return record

    @hydra.main(config_path=str(CONF), config_name="config", version_base="1.3")
    def job(config: DictConfig) -> float | None:
        try:
            record = run(config, HydraConfig.get().job.num)
        except InputError as error:
            if str(error) not in refusals:  # one mistake, one message
                refusals.add(str(error))
                _complain(error)
            statuses.append(2)
            return None
        except Exception:
            traceback.print_exc()
            statuses.append(1)
            return None
        if record.result.stop_reason == "signal":
            raise KeyboardInterrupt
        statuses.append(_exit_status(record))
        return record.result.best_score  # for sweepers that optimise

    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise, not print and exit
    # Each run keeps its validated settings. Hydra's own copy would hold whatever was typed, even a key.
    with tempfile.TemporaryDirectory() as unwanted, explained():
        # With chdir, a relative run_dir would lie in that folder, and be deleted with it.
        fixed = f"hydra.sweep.dir='{unwanted}'", "hydra.job.chdir=false"
        sys.argv[1:] = ["--multirun", *map(as_typed, overrides), *fixed]
        job()
    if 0 in statuses:
        print(f"\n{statuses.count(0)} of {len(statuses)} runs have a valid solution.")
        if failed := [str(number) for number, status in enumerate(statuses) if status]:
            print(f"Without one: {', '.join(failed)}.")
        print(f"To compare them: mars-ray report {shlex.join(map(str, roots))}")
    return max(statuses, default=1)


def _resume(options: argparse.Namespace, began: float) -> int:
    from mars_ray.api import resume

    return _exit_status(resume(options.run, *options.settings, began=began))


def _hint(options: argparse.Namespace, began: float) -> int:
    from mars_ray.hinting import hint

    print(hint(options.run, options.text))
    return 0


def _finish(options: argparse.Namespace, began: float) -> int:
    from mars_ray.api import finish

    return _exit_status(finish(options.run))


def _predict(options: argparse.Namespace, began: float) -> int:
    from mars_ray.prediction import predict

    print(f"Wrote {predict(options.run, options.data, options.out).rows:,} rows to {options.out}.")
    return 0


def _check(options: argparse.Namespace, began: float) -> int:
    from mars_ray.checking import check
    from mars_ray.config import settings_from
    from mars_ray.report.text import inert

    findings = check(settings_from(options.settings))
    print(inert("\n".join(text for text, _ in findings)))
    return 0 if all(is_well for _, is_well in findings) else 1


def _status(options: argparse.Namespace, began: float) -> int:
    from mars_ray.report.status import show_status
    from mars_ray.store.folder import RunFolder

    show_status(RunFolder(options.run), options.json)
    return 0


def _report(options: argparse.Namespace, began: float) -> int:
    from mars_ray.report.compare import find_runs, write_comparison
    from mars_ray.report.page import write_report

    runs = find_runs(options.runs)
    if len(runs) == 1:
        print(write_report(runs[0]))
    else:
        print(write_comparison(runs, options.runs[0] if len(options.runs) == 1 else Path.cwd()))
    return 0


def _exit_status(record: "RunRecord") -> int:
    return 1 if record.result.best_node is None else 0


def _complain(error: InputError) -> int:
    from mars_ray.report.text import inert

    print(f"mars-ray: {inert(str(error))}", file=sys.stderr)
    return 2
