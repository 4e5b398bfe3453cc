"""The two plots. Only this file needs matplotlib."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from simulator.world import LANDSCAPES


def scaling(
    curves: dict[tuple[str, int], tuple[NDArray[np.float64], NDArray[np.float64]]], path: Path
) -> None:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    panels = dict(zip(LANDSCAPES, figure.subplots(1, len(LANDSCAPES), sharey=True), strict=True))
    for (name, slots), (hours, best) in curves.items():
        panel = panels[name]
        panel.plot(hours, best.mean(axis=0), label=str(slots))
        if slots == 1:
            panel.axhline(best[:, -1].mean(), color="grey", linestyle=":")
            panel.set(title=name, xlabel="hours", xscale="log", xlim=(0.3, 24), ylim=(50, 82))
            panel.set_xticks([0.5, 1, 3, 8, 24], ["0.5", "1", "3", "8", "24"])
    figure.axes[0].set_ylabel("mean best score")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), title="slots", loc="outside right center")
    figure.suptitle("Simulated: best score over time (dotted: one slot at 24 hours)")
    figure.savefig(path, dpi=90)


def busy(ratios: list[float], lines: dict[str, list[float]], path: Path) -> None:
    figure = Figure(figsize=(5.5, 3.2), layout="constrained")
    panel = figure.subplots()
    for name, shares in lines.items():
        panel.plot(ratios, 100 * np.array(shares), marker="o", label=name)
    panel.set(title="Simulated: 4 slots, steady state", xscale="log", ylim=(0, 103))
    panel.set(xlabel="model call time / solution run time", ylabel="slots busy, %")
    panel.set_xticks(ratios, map(str, ratios))
    panel.legend(title="max_in_flight per slot")
    figure.savefig(path, dpi=90)
