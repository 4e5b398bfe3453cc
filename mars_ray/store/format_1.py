"""Reading the journal of format 1, which releases 0.1.0 and 0.2.0 wrote, as today's events."""

from collections.abc import Iterator
from typing import Any

from mars_ray.settings import REPOSITORY

Line = dict[str, Any]

NO_ROOM = "budget.nodes leaves no room for a repair."  # such a chain now stays open


class Upgrader:
    """Takes a journal's lines in order, and yields the events that each stands for."""

    def __init__(self) -> None:
        self._latest = self._elapsed = 0.0
        self._sign = 1
        self._best: float | None = None

    def __call__(self, line: Line) -> Iterator[Line]:
        if line["event"] in ("started", "resumed"):
            self._latest = line["time"]
        self._elapsed += max(0, line["time"] - self._latest)
        self._latest = max(self._latest, line["time"])
        line["elapsed"] = self._elapsed
        implied = {"key": f"{line['key']}+", "time": line["time"], "elapsed": self._elapsed}
        follows = self._upgrade(line)
        if line.get("event") != "expansion_ended" or line["reason"] != NO_ROOM:
            yield line
        if follows:
            yield implied | follows

    def _upgrade(self, line: Line) -> Line | None:
        """Change a line in place. Returns an event that it implied, and that now has a line of its own."""
        match line["event"]:
            case "started":
                line["format"], llm = 2, line["settings"]["llm"]
                task = line["settings"]["task"]
                if task.get("validation_share") == 0.2:  # the default, which could not be told from a setting
                    task["validation_share"] = None
                if task.get("evaluate"):  # it ignored the settings about data
                    line["settings"]["task"] = {name: task[name] for name in task.keys() & REPOSITORY}
                if llm.get("client") == "mars_ray.llm.offline.OfflineModel":
                    llm["client"] = "mars_ray.offline.OfflineModel"
            case "prepared":
                self._sign = 1 if line["task"]["higher_is_better"] else -1
            case "expansion_started":
                line |= {"operator": line["action"], "parents": [line["parent"]] if line["parent"] else []}
                if line["theme"]:
                    return {"event": "planned", "expansion": line["expansion"], "theme": line["theme"]}
            case "node":
                node, score = line["node"], line["node"]["score"]
                node["parents"] = [node["parent"]] if node["parent"] else []
                if score is not None and (self._best is None or self._sign * (score - self._best) > 0):
                    self._best = score
                    return {
                        "event": "answered",
                        "source": "search",
                        "weights": {node["id"]: 1},
                        "score": score,
                    }
            case "call_ended" if line["usd"] is None:
                line |= {"usd": 0, "tokens": line["input_tokens"] + line["output_tokens"]}
            case "answered":
                # A blend's score on all the validation rows was not recorded, but its lead on half of them was.
                lead = (line["blend_score"] or 0) - (line["blend_rival_score"] or 0)
                line |= {"score": (self._best or 0) + lead, "rerun": "rerun" in line["source"]}
        return None
