"""The replies that are JSON. The roles that write code reply in prose and edit blocks instead."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class FamilyList(Record):
    families: list[Text] = Field(min_length=1)  # each a name and one sentence, lightest first


class ModulePlan(Record):
    path: str = Field(pattern=r"^([A-Za-z_]\w*/)*[A-Za-z_]\w*\.py$", max_length=100)
    purpose: Text  # its job and its public functions


class Decomposition(Record):
    modules: list[ModulePlan] = Field(min_length=1, max_length=8)  # in dependency order

    @model_validator(mode="after")
    def _paths_are_free(self) -> Self:
        paths = [module.path for module in self.modules]
        if len({*paths, "main.py", "check.py"}) != len(paths) + 2 or any(
            p.startswith("input/") for p in paths
        ):
            raise ValueError("each module needs a path of its own, and not main.py, check.py or under input/")
        return self


class LogFindings(Record):
    findings: Text


class SolutionLesson(Record):
    change: Text
    effect: Text
    rule: Text | None = None  # None where the result teaches nothing new


class DebugLesson(Record):
    cause: Text
    remedy: Text | None = None  # how to spot it, and what to do; None where the pool already says that


class Verdict(Record):
    keep: list[int]  # candidates that are new, numbered from 1
