"""Finding the code that an evaluation scores with, beyond the files that its command names."""

import ast
import re
from collections.abc import Collection
from pathlib import PurePosixPath

from mars_ray.solution.files import Files, imports, syntax_tree

SCORING = re.compile(
    r"(?i)(^|_)(metrics?|scorer?s?|scoring|eval|evaluation|grader?|grading|accuracy|auc|auroc|f1|r?msl?e|mae|mape|ndcg)(_|$)"
)


def scoring_code(files: Files, protected: Collection[str]) -> tuple[set[str], dict[str, list[str]]]:
    """Return more files to protect, and functions to protect in files that stay editable.

    A file counts if a protected one imports or runs it, and it is named for scoring.
    A function counts if a protected file imports it, and it is named for scoring or takes true and predicted values.
    """
    pending, found = [name for name in files if name in protected], set[str]()
    functions: dict[str, list[str]] = {}
    while pending:
        name = pending.pop()
        for other in _used(files, name):
            if other in found or other in protected:
                continue
            if SCORING.search(PurePosixPath(other).stem):
                found.add(other)
                pending.append(other)
            elif own := _scoring_functions(
                files[name], files[other], is_helper=name in found and not _prints(files[name])
            ):
                functions[other] = sorted({*functions.get(other, ()), *own})
    return found, functions


def _used(files: Files, name: str) -> list[str]:
    """Return the Python files that this one imports or, in a script of another kind, names."""
    if not name.endswith(".py"):
        return [
            other for other in files if other.endswith(".py") and PurePosixPath(other).name in files[name]
        ]
    endings = tuple(
        f"/{module.replace('.', '/')}{end}"
        for module in imports(files[name])
        for end in (".py", "/__init__.py")
    )
    return [other for other in files if f"/{other}".endswith(endings)]


def _prints(source: str) -> bool:
    return any(_called(node) == "print" for node in ast.walk(syntax_tree(source)))


def _called(node: ast.AST) -> str:
    return str(getattr(node.func, "id", getattr(node.func, "attr", ""))) if isinstance(node, ast.Call) else ""


def _scoring_functions(caller: str, source: str, is_helper: bool) -> set[str]:
    """Return the functions of `source` that `caller` scores with, and those that they call in turn.

    Where the caller only computes metrics, that is every function that it calls.
    """
    defined = {node.name: node for node in syntax_tree(source).body if isinstance(node, ast.FunctionDef)}
    calls = [
        node
        for node in ast.walk(syntax_tree(caller))
        if isinstance(node, ast.Call) and _called(node) in defined
    ]
    found = {
        _called(call)
        for call in calls
        if is_helper or SCORING.search(_called(call)) or _takes_answers(defined[_called(call)])
    }
    # One that also trains or predicts is the very code to improve.
    found = {
        name
        for name in found
        if is_helper
        or not any(re.search("fit|train|predict", _called(node)) for node in ast.walk(defined[name]))
    }
    while (
        more := {_called(node) for name in found for node in ast.walk(defined[name])} & defined.keys() - found
    ):
        found |= more
    return found


def _takes_answers(function: ast.FunctionDef) -> bool:
    """Whether its arguments are true and predicted values, as in quality(y_true, y_pred)."""
    names = [argument.arg.lower() for argument in function.args.args]
    is_predicted = [bool(re.search(r"pred(?!ictor)|guess|_hat|^p$|proba", name)) for name in names]
    return any(is_predicted) and any(
        re.search(r"^y$|true|truth|actual|label|target|answer", name) for name in names
    )
