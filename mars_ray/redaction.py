"""Keeping the engine's keys out of everything that is saved or sent."""

import os
import re
from collections.abc import Iterable

SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)S?$")
SHORTEST = 12  # a placeholder such as "none" is no secret, and hiding it would mangle ordinary text


class Redactor:
    def __init__(self, key_variable: str | None, keys: Iterable[str] = ()) -> None:
        """Hides the environment's secrets, and `keys` however short they are."""
        values = [
            value.strip()  # as it is sent
            for name, value in os.environ.items()
            if name == key_variable or (SECRET_NAME.search(name) and not value.startswith("/"))
        ]
        secrets = {*keys, *(value for value in values if len(value) >= SHORTEST)}
        self._secrets = sorted(secrets, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return text
