"""Says which pretrained weights a crash lacked. It is a job's sitecustomize.py, under the solutions' Python."""

from __future__ import annotations

import sys
import traceback
from typing import Any

OFFLINE = ("LocalEntryNotFoundError", "OfflineModeIsEnabled", "URLError")


def explain(kind: Any, error: Any, trace: Any) -> None:
    sys.__excepthook__(kind, error, trace)
    for _ in range(10):  # through the errors that wrap it
        if type(error).__name__ in OFFLINE:
            for frame, _line in traceback.walk_tb(error.__traceback__):
                if name := frame.f_locals.get("repo_id"):
                    return print(f"The weights of {name} were not fetched: list that id.", file=sys.stderr)
                if frame.f_code.co_name == "download_url_to_file":
                    advice = (
                        "torch.hub cannot download here. Load the weights from Hugging Face, as through timm."
                    )
                    return print(advice, file=sys.stderr)
        error = error and (error.__cause__ or error.__context__)
    return None


if __name__ == "sitecustomize":
    sys.excepthook = explain
