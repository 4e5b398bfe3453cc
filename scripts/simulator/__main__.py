import argparse
from pathlib import Path

from simulator import extended, studies
from simulator.studies import Options

STUDIES = studies.STUDIES | {"matching": extended.matching, "ablations": extended.ablations}

parser = argparse.ArgumentParser("scripts/simulate", description="Simulate searches, and print tables.")
parser.add_argument("study", choices=STUDIES, nargs="+")
parser.add_argument("--effort", type=float, default=1, help="multiplies the number of seeds")
parser.add_argument("--plots", type=Path, metavar="DIR", help="where to draw plots; needs matplotlib")
arguments = parser.parse_args()
for study in arguments.study:
    print(f"\n## {study}\n")
    for index, row in enumerate(STUDIES[study](Options(arguments.effort, arguments.plots))):
        print("| " + " | ".join(row) + " |", flush=True)
        if not index:
            print("|---" * len(row) + "|")
