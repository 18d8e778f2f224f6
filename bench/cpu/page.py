"""Converts the rows to docs/speed.md and the README's plot."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from pnpfast.evaluation.plot import Point, draw_curves

from ..common.report import Row, format_markdown_table

HEADER = """# Speed on a CPU

Written by `python -m bench.cpu DATA`. [The benchmarks](benchmarks.md#speed-on-a-cpu) give the method and a summary.
"""


class Section(NamedTuple):
    description: str
    environment: Row  # the first row of a `Report`
    rows: list[Row]


def _format_cell(row: Row, column: str) -> str:
    value = row.get(column, "")
    text = f"{value:,g}" if isinstance(value, int | float) else value
    if column == "ms" and row["min ms"] < row["max ms"]:
        return f"{text} ({row['min ms']:,g}–{row['max ms']:,g})"
    return text


def _format_table(rows: list[Row]) -> str:
    """Empty columns are omitted, and a case is named only in its first row."""
    used_columns = dict.fromkeys(key for row in rows for key, value in row.items() if value != "")
    columns = [key for key in used_columns if key not in ("min ms", "max ms")]
    lines = []
    previous_case = None
    for row in rows:
        displayed = row | {"case": ""} if row.get("case") == previous_case else row
        lines.append([_format_cell(displayed, column) for column in columns])
        previous_case = row.get("case")
    return format_markdown_table(columns, lines)


def write_page(sections: dict[str, Section], path: Path) -> None:
    """Replace the `sections` of the page at `path`, and keep its others."""
    existing = path.read_text("utf-8").split("\n## ")[1:] if path.exists() else []
    parts = {text.partition("\n")[0]: f"## {text}" for text in existing}
    for name, (description, environment, rows) in sections.items():
        hardware = f"On {environment['hardware']}, with torch {environment['torch']}."
        parts[name] = f"## {name}\n\n{description}\n\n{hardware}\n\n{_format_table(rows)}"
    path.write_text("\n".join([HEADER, *parts.values()]), "utf-8")


def plot_curve(rows: list[Row], path: Path) -> None:
    """Each row's method has the form "name: setting". One without a PSNR is drawn as a vertical line at its time."""
    figure = Figure((7, 3.8), layout="constrained")
    axes = figure.add_subplot(xlabel=f"seconds, {rows[0]['case']}")
    curves: dict[str, list[Point]] = defaultdict(list)
    for row in rows:
        name, setting = row["method"].split(": ")
        seconds = row["ms"] / 1000
        if "dB" in row:
            curves[name].append(Point(seconds, row["dB"], setting))
        else:
            axes.axvline(seconds, color="grey", linestyle=":", label=f"{name} (time only)")
    draw_curves(axes, curves)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=100)
