"""Write the made-up shop of docs/tutorial.md into a folder: `python scripts/tutorial_data.py shop`."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

GOAL = "Predict `churned` for each customer. The measure is the area under the ROC curve.\n"


def shop(count):
    """Return customers and their events. Those who complain, visit little or pay monthly leave more often."""
    chance = np.random.default_rng(0)
    visits, complaints = 1 + chance.poisson(chance.gamma(3, 3, count)), chance.poisson(0.7, count)
    customers = pd.DataFrame(
        {
            "customer_id": [f"C{number:05}" for number in range(count)],
            "plan": chance.choice(["monthly", "yearly"], count),
            "region": chance.choice(["north", "south", "east", "west"], count),
            "age": chance.integers(18, 80, count),
        }
    )
    odds = np.exp(0.9 * complaints - 0.2 * visits + 1.0 * (customers.plan == "monthly") - 0.5)
    customers["churned"] = (chance.random(count) < odds / (1 + odds)).astype(int)
    kinds = {"visit": visits, "complaint": complaints}
    events = pd.concat(
        pd.DataFrame({"customer_id": customers.customer_id.repeat(counts), "kind": kind})
        for kind, counts in kinds.items()
    )
    events["date"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(chance.integers(0, 180, len(events)), "D")
    return customers, events.sort_values("date")


def write(folder, customers, events):
    folder.mkdir(parents=True, exist_ok=True)
    customers.to_csv(folder / "customers.csv", index=False)
    events[events.customer_id.isin(customers.customer_id)].to_csv(folder / "events.csv", index=False)
    if "churned" in customers:
        (folder / "description.md").write_text(GOAL)


if __name__ == "__main__":
    root, (customers, events) = Path(sys.argv[1]), shop(4000)
    write(root / "june", customers[:3000], events)
    write(root / "new", customers[3000:].drop(columns="churned"), events)
    write(root / "july", customers, events)
