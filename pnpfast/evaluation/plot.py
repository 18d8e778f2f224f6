"""The plot of quality against time. It needs matplotlib, from the extra `plot`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from .tables import INPUT_LABEL, Summary

PANEL_INCHES = (6, 4)
MAX_PANEL_COLUMNS = 3


class Point(NamedTuple):
    seconds: float
    psnr: float
    label: str


def _escape_label(text: str) -> str:
    """Matplotlib parses text between dollar signs as mathematics."""
    return text.replace("$", r"\$")


def draw_curves(axes: Axes, curves: Mapping[str, Sequence[Point]]) -> None:
    """Draw PSNR against logarithmic time: one line per entry of `curves`, then a legend of every line in `axes`."""
    for name, points in curves.items():
        seconds, psnrs, _ = zip(*points, strict=True)
        (line,) = axes.plot(seconds, psnrs, marker="o")
        line.set_label(" " + _escape_label(name) if name.startswith("_") else _escape_label(name))  # "_" hides a label
        for point in points:
            axes.annotate(point.label, (point.seconds, point.psnr), (6, -3), textcoords="offset points", fontsize=8)
    axes.set(xscale="log", ylabel="PSNR, dB")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())  # the default labels overlap
    axes.legend()


def _draw_panel(axes: Axes, summaries: list[Summary]) -> None:
    curves: dict[str, list[Point]] = defaultdict(list)
    title = _escape_label(summaries[0].degradation)
    for summary in sorted(summaries, key=lambda summary: summary.score.steps or 0):
        psnr, _, seconds, steps = summary.score
        if summary.configuration is None or seconds is None:
            title += f"\n{INPUT_LABEL}: {psnr:.2f} dB"  # as a line it would compress the curves
        else:
            curves[summary.configuration.name].append(Point(seconds, psnr, f"{steps:.0f}"))
    draw_curves(axes, dict(sorted(curves.items())))
    axes.set(title=title, xlabel="seconds per image; labels are step counts")


def create_figure(summaries: Iterable[Summary]) -> Figure:
    """Return a figure with a panel per degradation, in which each denoiser is a curve over its step counts.

    Raises:
        ValueError: If `summaries` is empty.
    """
    panels: dict[str, list[Summary]] = defaultdict(list)
    for summary in summaries:
        panels[summary.degradation].append(summary)
    if not panels:
        raise ValueError("summaries is empty; expected at least one to plot")
    column_count = min(len(panels), MAX_PANEL_COLUMNS)
    row_count = ceil(len(panels) / column_count)
    figure = Figure((PANEL_INCHES[0] * column_count, PANEL_INCHES[1] * row_count), layout="constrained")
    for index, panel in enumerate(panels.values(), 1):
        _draw_panel(figure.add_subplot(row_count, column_count, index), panel)
    return figure
