"""Figures 1 and 2."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .runs import RangeTrace, Trace


def plot_repeated_denoising(traces: dict[str, RangeTrace], path: Path) -> None:
    figure = Figure((9, 3), layout="constrained")
    range_axes, psnr_axes = figure.subplots(1, 2)
    for name, trace in traces.items():
        steps = np.arange(len(trace.psnr)) + 1
        range_axes.fill_between(steps, trace.minimum, trace.maximum, alpha=0.6, label=name)
        psnr_axes.plot(steps, trace.psnr)
    range_axes.set(xlabel="iteration", ylabel="range of values")
    psnr_axes.set(xlabel="iteration", ylabel="PSNR, dB", xscale="log")
    range_axes.legend()
    figure.savefig(path, dpi=90)


def plot_convergence(traces_by_task: dict[str, dict[str, Trace]], path: Path) -> None:
    figure = Figure((9, 6), layout="constrained")
    axes_rows = figure.subplots(len(traces_by_task), 2)
    for (task, traces), (psnr_axes, energy_axes) in zip(traces_by_task.items(), axes_rows, strict=True):
        for name, trace in traces.items():
            steps = np.arange(len(trace.psnr)) + 1
            psnr_axes.plot(steps, trace.psnr, label=name, marker="o", markevery=[trace.auto_step_count - 1])
            energy_axes.plot(steps, trace.energy)
        max_psnr = max(max(trace.psnr) for trace in traces.values())
        psnr_axes.set(title=task, xlabel="iteration", ylabel="PSNR, dB", ylim=(max_psnr - 3, max_psnr + 0.2))
        energy_axes.set(title=task, xlabel="iteration", ylabel="E", xscale="log", yscale="log")
        psnr_axes.legend(title="● automatic stop")
    figure.savefig(path, dpi=90)
