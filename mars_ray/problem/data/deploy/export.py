"""Writing best/deploy/, requirements.txt and README.md."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from string import Template

import mars_ray
from mars_ray.execution.hub import named_models
from mars_ray.execution.packages import REQUIREMENTS, locked, name_of
from mars_ray.execution.requirements import pinned
from mars_ray.execution.runner import MODEL
from mars_ray.execution.workspace import Workspace
from mars_ray.problem.cache import once
from mars_ray.problem.data.deploy import predicting
from mars_ray.problem.data.deploy.bundle import BUNDLE, DEPLOY, KEPT, Bundle, Model
from mars_ray.problem.data.read.files import link_or_copy
from mars_ray.problem.data.read.names import listed
from mars_ray.problem.data.task import Task
from mars_ray.solution.files import Files, imports

READERS = ("numpy", "pandas", "pyarrow", "pydantic", "openpyxl", "py7zr")  # what deploy/ itself needs
MAIN = f"""\
from pathlib import Path

from {predicting.__name__} import main

main(Path(__file__).resolve().parents[1])
"""


def model_folders(trained: Path, last_only: bool) -> list[Path | None]:
    """Return a node's model/, or each of its folds'. None stands for a solution that saves nothing."""
    folds = sorted(trained.glob(f"fold-*/{MODEL}"), key=lambda path: (len(str(path)), path))
    found: list[Path | None] = [path for path in folds or [trained / MODEL] if path.is_dir()]
    return (found[-1:] if last_only else found) or [None]


class Exporter:
    def __init__(self, task: Task, workspace: Workspace, model_lists: Sequence[str]) -> None:
        self._task, self._workspace, self._model_lists = task, workspace, model_lists

    def export(self, answer: Sequence[tuple[str, float, Files]], last_only: bool, stage: Path) -> None:
        """Add deploy/, requirements.txt and README.md to `stage`, which has the code and the trained files.

        `answer` gives each member's folder, weight and code.
        """
        shared = once(self._workspace.scratch / DEPLOY, self._write_shared)
        shutil.copytree(shared, stage / DEPLOY, copy_function=link_or_copy)
        models = [
            Model(
                folder=folder,
                weight=weight,
                code=list(code),
                trained=[
                    path and str(path.relative_to(stage)) for path in model_folders(stage / folder, last_only)
                ],
                hub_models=self._hub_models(code),
                packages=locked(self._workspace.settings.run_dir, code),
            )
            for folder, weight, code in answer
        ]
        bundle = Bundle.load(stage).model_copy(update={"models": models})
        (stage / DEPLOY / BUNDLE).unlink()  # it is a link to the shared one
        (stage / DEPLOY / BUNDLE).write_text(bundle.model_dump_json(indent=1), "utf-8")

        def free(name: str) -> str:
            """Return where to write a file: under deploy/ if the solution has one of that name."""
            return f"{DEPLOY}/{name}" if (stage / name).exists() else name

        # A solution's own list only names some of the packages, but the user's stays.
        requirements = free(REQUIREMENTS) if self._workspace.settings.task.repo else REQUIREMENTS
        lines = self._requirements(bundle, [code for *_, code in answer])
        (stage / requirements).write_text("\n".join(lines) + "\n", "utf-8")
        (stage / free("README.md")).write_text(self._readme(bundle, requirements), "utf-8")

    def _requirements(self, bundle: Bundle, members: Sequence[Files]) -> list[str]:
        """Return a pinned line for each package that the members, the layout script or deploy/ needs."""
        sources = [text for code in members for name, text in code.items() if name.endswith(".py")]
        modules = {m.partition(".")[0] for text in sources for m in imports(text)}
        modules |= {m.partition(".")[0] for m in imports(bundle.script)} - {"helpers"}
        own = {name.partition("/")[0].removesuffix(".py") for code in members for name in code}
        lines = pinned(self._task.sandbox.interpreter, modules - own, READERS)
        installed = [*(pin for model in bundle.models for pin in model.packages), *bundle.script_packages]
        return sorted({name_of(line): line for line in (*lines, *reversed(installed))}.values())

    def _hub_models(self, code: Files) -> list[str]:
        with suppress(ValueError):  # where models are fetched, a malformed list never became a node
            return named_models(code, self._model_lists) if self._workspace.settings.execution.hub else []
        return []

    def _readme(self, bundle: Bundle, requirements: str) -> str:
        hub = [name for model in bundle.models for name in model.hub_models]
        return Template(Path(__file__).with_name("README.txt").read_text("utf-8")).substitute(
            targets=listed(bundle.targets),
            python=self._task.sandbox.interpreter.version,
            requirements=requirements,
            data=bundle.data_needed,
            hub=f" Its first run downloads {listed(hub)} from Hugging Face." if hub else "",
        )

    def _write_shared(self, folder: Path) -> None:
        """Write what is the same for every answer: the engine's readers, the bundle and the shared input files."""
        root = Path(mars_ray.__file__).parents[1]
        (folder / KEPT).mkdir(parents=True)
        (folder / "__main__.py").write_text(MAIN)
        pending = [predicting.__name__]
        while pending:
            module = pending.pop()
            for name in (module.replace(".", "/") + end for end in (".py", "/__init__.py")):
                if (root / name).is_file() and not (folder / name).exists():
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    source = (root / name).read_text("utf-8")
                    (folder / name).write_text(source, "utf-8")
                    pending.append(module.rpartition(".")[0])
                    pending += [m for m in imports(source) if m.startswith("mars_ray")]
        bundle = self._task.bundle(self._workspace.settings.task.encoding, folder / KEPT)
        (folder / BUNDLE).write_text(bundle.model_dump_json(), "utf-8")
