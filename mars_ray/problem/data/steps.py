"""A solution's scripts: main.py to train and predict.py to predict, or main.py for both."""

import ast

from mars_ray.solution.files import Files, imports, syntax_tree

TRAIN, PREDICT = "main.py", "predict.py"


def scripts_of(files: Files) -> list[str]:
    """Return the scripts to run in turn. predict.py is left out if it is imported, or main.py predicts itself."""
    if PREDICT not in files:
        return [TRAIN]
    is_imported = any(
        "predict" in imports(text) for name, text in files.items() if name.endswith(".py") and name != PREDICT
    )
    nodes = ast.walk(syntax_tree(files.get(TRAIN, "")))
    texts = [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
    predicts_itself = any(text.endswith((PREDICT, "submission.csv")) and " " not in text for text in texts)
    if is_imported or (predicts_itself and "main" not in imports(files[PREDICT])):
        return [TRAIN]
    return [TRAIN, PREDICT]
