"""Finding the code that an evaluation scores with, beyond the files that its command names."""

import ast
import re
from collections.abc import Collection
from pathlib import PurePosixPath

from mars_ray.solution.files import Files, definitions, imports, syntax_tree

SCORING = re.compile(
    r"(?i)(^|_)(metrics?|scorer?s?|scoring|eval|evaluation|grader?|grading|bench|benchmark"
    r"|accuracy|auc|auroc|f1|r?msl?e|mae|mape|ndcg)(_|$)"
)
SETTINGS = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg")
MEASURING = re.compile(r"(?i)(?<!samples)(^|_)(tol|tolerance|test|holdout|split|k?folds?|eval|cases)(_|$)")


def scoring_code(files: Files, protected: Collection[str]) -> tuple[set[str], dict[str, list[str]]]:
    """Return more files to protect, and the names to protect in files that stay editable.

    A file counts if a protected one uses it and it is named for scoring, or it is what a protected script runs.
    A function counts if it is named for scoring or takes true and predicted values. A constant counts if such a
    function reads it, or a protected file does and it is named like `tolerance` or `n_test`.
    """
    pending, found = [name for name in files if name in protected], set[str]()
    names: dict[str, list[str]] = {}
    while pending:
        name = pending.pop()
        used = _used(files, name)
        scoring = [
            other for other in used if other.endswith(".py") and SCORING.search(PurePosixPath(other).stem)
        ]
        if not name.endswith(".py") and not scoring:  # the last file that the script runs
            scoring = sorted(used, key=lambda other: files[name].rindex(PurePosixPath(other).name))[-1:]
        for other in (other for other in used if other not in found and other not in protected):
            if other in scoring:
                found.add(other)
                pending.append(other)
                continue
            own = {
                word
                for word in re.findall(r"\w+", files[name])
                if MEASURING.search(word) and _sets(files[other], other, word)
            }
            own |= _scoring_functions(files[name], files[other], name in found and not _prints(files[name]))
            if own and name.endswith(".py"):
                names[other] = sorted({*names.get(other, ()), *own})
    return found, names


def _sets(source: str, path: str, name: str) -> bool:
    """Whether a file gives this name a value, and no function."""
    return any(
        not text.startswith(("FunctionDef", "ClassDef", "Import")) for text in definitions(path, source, name)
    )


def _used(files: Files, name: str) -> list[str]:
    """Return the modules and settings that a Python file uses, or the Python files that a script names."""
    if not name.endswith(".py"):
        return [
            other for other in files if other.endswith(".py") and PurePosixPath(other).name in files[name]
        ]
    endings = tuple(
        f"/{module.replace('.', '/')}{end}"
        for module in imports(files[name])
        for end in (".py", "/__init__.py")
    )
    settings = [
        other for other in files if other.endswith(SETTINGS) and PurePosixPath(other).name in files[name]
    ]
    return [other for other in files if f"/{other}".endswith(endings)] + settings


def _prints(source: str) -> bool:
    return any(_called(node) == "print" for node in ast.walk(syntax_tree(source)))


def _called(node: ast.AST) -> str:
    """Return the name of the function or method that a call names, or "" for any other node."""
    return str(getattr(node.func, "id", getattr(node.func, "attr", ""))) if isinstance(node, ast.Call) else ""


def _scoring_functions(caller: str, source: str, is_helper: bool) -> set[str]:
    """Return the functions of `source` that `caller` scores with, and the functions and constants that they use.

    Where the caller only computes metrics, that is every function that it calls.
    """
    defined = {node.name: node for node in syntax_tree(source).body if isinstance(node, ast.FunctionDef)}

    def calls(tree: ast.AST) -> set[str]:
        return set(map(_called, ast.walk(tree)))

    def is_scoring(name: str) -> bool:
        # One that also trains or predicts is the very code to improve.
        trains = any(re.search("fit|train|predict", called) for called in calls(defined[name]))
        return bool(SCORING.search(name) or _takes_answers(defined[name])) and not trains

    found = {name for name in calls(syntax_tree(caller)) & defined.keys() if is_helper or is_scoring(name)}
    while more := {called for name in found for called in calls(defined[name]) if called in defined} - found:
        found |= more
    read = {node.id for name in found for node in ast.walk(defined[name]) if isinstance(node, ast.Name)}
    return found | {name for name in read if _sets(source, ".py", name)}


def _takes_answers(function: ast.FunctionDef) -> bool:
    """Whether its arguments are true and predicted values, as in quality(y_true, y_pred)."""
    names = [argument.arg.lower() for argument in function.args.args]
    has_predicted = any(re.search(r"pred(?!ictor)|guess|_hat|^p$|proba", name) for name in names)
    has_true = any(re.search(r"^y$|true|truth|actual|label|target|answer", name) for name in names)
    return has_predicted and has_true
