"""A solution's files, as text by relative path."""

import ast
import difflib
import hashlib
import re
import warnings
from collections.abc import Collection, Mapping, Sequence

Files = Mapping[str, str]
UNREADABLE = ast.Module([], [])
SEED = re.compile(r"""((?:seed|random_?state|_rng|prngkey)["']? *(?:: *int *=|[=:(]) *)\d+""", re.IGNORECASE)


def fingerprint(files: Files) -> str:
    """Hash a solution's files, ignoring the comments and layout of Python files."""
    digest = hashlib.sha256()
    for path, text in sorted(files.items()):
        digest.update(repr((path, _meaning(text) if path.endswith(".py") else text)).encode())
    return digest.hexdigest()[:24]


def _meaning(source: str) -> str:
    tree = syntax_tree(source)
    return source if tree is UNREADABLE else ast.dump(tree)


def parse(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SystemError:  # Python 3.11, where another thread was parsing at the same moment
        return parse(source)


def syntax_tree(source: str) -> ast.Module:
    """Parse Python. Where that fails, the tree is empty."""
    try:
        return parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return UNREADABLE


def imports(source: str) -> set[str]:
    """Return the dotted names that a Python file imports, with each `a.b` of `from a import b`."""
    found = set()
    for node in ast.walk(syntax_tree(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = node.module or ""
            found.add(module)
            found |= {f"{module}.{alias.name}".lstrip(".") for alias in node.names}
    return found - {""}


def unmentioned(files: Files, modules: Collection[str]) -> set[str]:
    """Return those of these Python files that the others name neither directly nor through one of them."""
    unused, reached = set(modules), files.keys() - set(modules)
    words = {"__init__"}
    while reached:
        words.update(word for path in reached for word in re.findall(r"\w+", files[path]))
        reached = {path for path in unused if words.issuperset(re.findall(r"\w+", path.removesuffix(".py")))}
        unused -= reached
    return unused


def definitions(path: str, source: str, name: str) -> list[str]:
    """Return what a file defines a name as: at the top level of Python, or as a key in a file of settings."""
    if not path.endswith(".py"):
        return re.findall(rf"""\b{re.escape(name)}["']? *[:=] *([^\s,}}]+)""", source)
    found = []
    for node in syntax_tree(source).body:
        if name in _bound_names(node):
            is_import = isinstance(node, ast.Import | ast.ImportFrom)
            found.append(f"Import {getattr(node, 'module', '')}" if is_import else ast.dump(node))
    return found


def _bound_names(node: ast.AST) -> list[object]:
    """Return the names that a statement defines, assigns or imports."""
    targets = [*getattr(node, "targets", ()), getattr(node, "target", None)]
    imported = [
        each.asname or each.name for each in getattr(node, "names", ()) if isinstance(each, ast.alias)
    ]
    return [getattr(node, "name", None), *(getattr(target, "id", None) for target in targets), *imported]


def changed_names(before: Files, after: Files, watched: Mapping[str, Sequence[str]]) -> list[str]:
    """Return those of the watched names, given by file, that are not defined as they were."""
    return [
        f"{name} in {path}"
        for path, names in watched.items()
        for name in names
        if definitions(path, before.get(path, ""), name) != definitions(path, after.get(path, ""), name)
    ]


def only_reseeds(before: Files, after: Files) -> bool:
    """Whether two solutions differ, but only in the values of their random seeds."""
    unseeded = [{path: SEED.sub(r"\1 0", text) for path, text in files.items()} for files in (before, after)]
    return len({*map(fingerprint, unseeded)}) == 1 and fingerprint(before) != fingerprint(after)


def diff(before: Files, after: Files) -> str:
    lines: list[str] = []
    for path in sorted(before.keys() | after.keys()):
        if path not in after:
            lines.append(f"--- a/{path} is removed")
            continue
        old, new = before.get(path, "").splitlines(), after.get(path, "").splitlines()
        lines += difflib.unified_diff(old, new, f"a/{path}", f"b/{path}", lineterm="")
    return "\n".join(lines)
