"""Runs the parts of the CPU benchmark, and writes their tables."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np

from ..common.backends import CPU
from ..common.datasets import EXISTING_DIRECTORY
from ..common.report import Report, Rows
from . import classic, commands, dpir, eager, hardware, page
from .inputs import Inputs

PARTS: dict[str, Callable[[Inputs], Rows]] = {
    "sizes": dpir.compare_sizes,
    "large": dpir.compare_large_image,
    "kinds": dpir.compare_operators,
    "weights": dpir.compare_equal_weights,
    "command": commands.compare_commands,
    "curve": classic.measure_quality_curve,
    "fastest": classic.compare_single_step,
    "volume": classic.compare_volume,
    "paper": eager.compare_time_to_peak,
    "methods": eager.compare_paper_methods,
    "iteration": eager.compare_iteration,
    "bandwidth": hardware.measure_bandwidth,
    "network": hardware.measure_network_throughput,
    "threads": hardware.compare_thread_counts,
    "instructions": hardware.compare_instruction_sets,
}
"""Each function's docstring is the description of its section in speed.md."""


def _write_documents(paths: dict[str, Path], docs_directory: Path) -> None:
    sections = {}
    for name, path in paths.items():
        environment, *rows = json.loads(path.read_text("utf-8"))
        sections[name] = page.Section(inspect.getdoc(PARTS[name]) or "", environment, rows)
    page.write_page(sections, docs_directory / "speed.md")
    if "curve" in sections:
        page.plot_curve(sections["curve"].rows, docs_directory / "curve.png")


@click.command()
@click.argument("data", type=EXISTING_DIRECTORY)
@click.option("-o", "--output", type=Path, default="runs/cpu", show_default=True, help="Gets a JSON file per part.")
@click.option("--docs", type=Path, default="docs", show_default=True, help="Gets speed.md and curve.png.")
@click.option("-k", "names", type=click.Choice(list(PARTS)), multiple=True, help="Only these parts.")
@click.option("--seed", type=int, help="Of the random cases.")
def main(data: Path, output: Path, docs: Path, names: tuple[str, ...], seed: int | None) -> None:
    """Compare pnpfast with its baselines on the test sets and weights under DATA.

    Without -k, parts that OUTPUT already contains are kept. The page keeps its sections for the parts that it lacks.
    """
    inputs = Inputs(data, np.random.default_rng(seed))
    paths = {name: output / f"{name}.json" for name in PARTS}
    for name in names or [name for name in PARTS if not paths[name].exists()]:
        partial_path = paths[name].with_suffix(".part")
        report = Report(partial_path, CPU)
        for row in PARTS[name](inputs):
            report.add_row(row)
        partial_path.replace(paths[name])
    _write_documents({name: path for name, path in paths.items() if path.exists()}, docs)


if __name__ == "__main__":
    main()
