"""Tables 1 and 2 with the published values, and the experiments on the discrepancy stop, as Markdown."""

import csv
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from ..common.report import format_markdown_table
from .runs import Runner, Scene, Trace
from .settings import SENSITIVITY_CHANGES, Setting

PublishedScores = dict[tuple[str, str, str], dict[str, str]]
"""The CSV row of each (task, method, stop)."""

STOPS = {
    "conv": ("beta=1", "beta=0.9", "best", "auto"),
    "prox": ("beta=1", "beta=0.9", "best", "auto"),
    "gd": ("best",),
}
BETAS = (1, 0.9, 0.85, 0.82, 0.8)


def read_published_scores(path: Path | None) -> PublishedScores:
    rows = csv.DictReader(path.read_text("utf-8-sig").splitlines()) if path else []
    return {(row["task"], row["method"], row["stop"]): row for row in rows}


def count_steps(trace: Trace, stop: str) -> int:
    """Return the steps taken under `stop`: "auto", "best" or "beta=β". All of them, if the misfit never reaches β."""
    if stop == "auto":
        return trace.auto_step_count
    if stop == "best":
        return int(np.argmax(trace.psnr)) + 1
    beta = float(stop.removeprefix("beta="))
    return next((step for step, misfit in enumerate(trace.misfit, 1) if misfit <= beta), len(trace.misfit))


def get_final_psnrs(traces: list[Trace], stop: str) -> list[float]:
    return [trace.psnr[count_steps(trace, stop) - 1] for trace in traces]


def format_task_table(
    runner: Runner, scenes: list[Scene], task: str, settings: dict[str, Setting], published: PublishedScores
) -> str:
    scenes_by_shape = {scene.truth.shape: scene for scene in scenes}
    rows: list[list[object]] = []
    for name, setting in settings.items():
        traces = [runner.trace_solve(scene, task, setting) for scene in scenes]
        step_seconds = {
            shape: runner.measure_step_seconds(scene, task, setting) for shape, scene in scenes_by_shape.items()
        }
        for stop in STOPS.get(name, ("auto",)):
            psnrs = get_final_psnrs(traces, stop)
            step_counts = [count_steps(trace, stop) for trace in traces]
            pairs = zip(step_counts, scenes, strict=True)
            seconds = fmean(count * step_seconds[scene.truth.shape] for count, scene in pairs)
            call_count = round(fmean(step_counts)) if setting.method.uses_denoiser else 0
            rows.append([f"{name}, {stop}", *psnrs, f"**{fmean(psnrs):.2f}**", call_count, seconds])
            published_row = published.get((task, name, stop), {})
            if all(scene.name in published_row for scene in scenes):
                values = [float(published_row[scene.name]) for scene in scenes]
                rows.append(["*published*", *(f"*{value:.2f}*" for value in (*values, fmean(values))), "", ""])
    return format_markdown_table(["", *(scene.name for scene in scenes), "mean", "calls", "seconds"], rows)


def format_threshold_table(runner: Runner, scenes: list[Scene], settings: dict[str, Setting]) -> str:
    """The mean PSNR of deblurring for each of BETAS."""
    rows = []
    for name in ("conv", "prox"):
        traces = [runner.trace_solve(scene, "deblur", settings[name]) for scene in scenes]
        rows.append([name, *(fmean(get_final_psnrs(traces, f"beta={beta}")) for beta in BETAS)])
    return format_markdown_table(["deblur", *(f"β = {beta}" for beta in BETAS)], rows)


def format_sensitivity_table(runner: Runner, scenes: list[Scene], methods: dict[str, dict[str, Setting]]) -> str:
    """The mean PSNR at each stop, with one parameter changed."""
    stops = ("beta=1", "beta=0.9", "best")
    rows = []
    for (task, name), changes in SENSITIVITY_CHANGES.items():
        original = methods[task][name]
        for change in changes:
            setting = original._replace(method=replace(original.method, **change))
            traces = [runner.trace_solve(scene, task, setting) for scene in scenes]
            label = ", ".join([task, name, *(f"{key} = {value}" for key, value in change.items())])
            rows.append([label, *(fmean(get_final_psnrs(traces, stop)) for stop in stops)])
    return format_markdown_table([" and ".join(scene.name for scene in scenes), *stops], rows)


def format_settings_table(methods: dict[str, dict[str, Setting]]) -> str:
    rows = [
        [task, name, setting.method, str(setting.weight or "")]
        for task, settings in methods.items()
        for name, setting in settings.items()
    ]
    return format_markdown_table(["task", "row", "method", "λ"], rows)
