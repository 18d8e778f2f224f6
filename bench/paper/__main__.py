"""Reproduces the paper."""

from itertools import product, starmap
from pathlib import Path
from statistics import fmean

import click

from ..common.datasets import EXISTING_DIRECTORY, EXISTING_FILE
from ..common.report import format_markdown_table
from . import figures, tables
from .runs import Runner, Scene
from .settings import METHODS, SEARCH_METHODS, SEARCH_WEIGHTS, Setting

PAPER_METHODS = ("conv", "prox", "gd")


def search_settings(runner: Runner, scenes: list[Scene], task: str) -> dict[str, Setting]:
    """Return, for each of SEARCH_METHODS, the setting with the highest mean peak PSNR."""

    def compute_peak_psnr(setting: Setting) -> float:
        return fmean(max(runner.trace_solve(scene, task, setting).psnr) for scene in scenes)

    return {
        name: max(starmap(Setting, product(candidates, SEARCH_WEIGHTS)), key=compute_peak_psnr)
        for name, candidates in SEARCH_METHODS.items()
    }


def _compare_final_energies(runner: Runner, scene: Scene, settings: dict[str, Setting], step_count: int) -> str:
    energies = [f"{runner.compute_final_energy(scene, settings[name], step_count):.6f}" for name in PAPER_METHODS]
    return format_markdown_table(["", *PAPER_METHODS], [[f"E after {step_count} steps", *energies]])


def _write_figure_1(runner: Runner, scene: Scene, step_count: int, path: Path) -> str:
    """Return the table of the final values."""
    traces = {
        "scheme (6)": runner.trace_repeated_denoising(scene, safeguard=False, step_count=step_count),
        "safeguarded": runner.trace_repeated_denoising(scene, safeguard=True, step_count=step_count),
    }
    figures.plot_repeated_denoising(traces, path)
    rows = [
        [name, *(f"{values[-1]:.4g}" for values in (trace.minimum, trace.maximum, trace.psnr))]
        for name, trace in traces.items()
    ]
    return format_markdown_table([f"after {step_count} steps", "minimum", "maximum", "PSNR"], rows)


def _write_figure_2(runner: Runner, scene: Scene, methods: dict[str, dict[str, Setting]], path: Path) -> None:
    traces = {
        task: {name: runner.trace_solve(scene, task, settings[name], run_to_end=True) for name in PAPER_METHODS}
        for task, settings in methods.items()
    }
    figures.plot_convergence(traces, path)


@click.command()
@click.argument("images", type=EXISTING_DIRECTORY)
@click.argument("denoiser", type=EXISTING_FILE)
@click.option("--blind", type=EXISTING_FILE, help="The denoiser of Figure 1.  [default: DENOISER]")
@click.option("--published", type=EXISTING_FILE, help="The paper's tables, as CSV.")
@click.option("-o", "--output", type=Path, default="runs/paper", show_default=True, help="A run there is resumed.")
@click.option("--search", is_flag=True, help="Choose λ, γ, τ and α by a grid search on the first two images.")
@click.option("--quick", is_flag=True, help="Only the centre of the first image, and shorter runs.")
def main(
    images: Path, denoiser: Path, blind: Path | None, published: Path | None, output: Path, search: bool, quick: bool
) -> None:
    """Write the paper's tables and figures for the PNG files in IMAGES, with the weights in DENOISER."""
    paths = sorted(images.glob("*.png"))
    if not paths:
        raise click.UsageError(f"there are no PNG files in {images}")
    scenes = [Scene(paths[0], side=32)] if quick else [Scene(path) for path in paths]
    runner = Runner(denoiser, output / "traces")
    methods = METHODS
    if search:
        methods = {task: settings | search_settings(runner, scenes[:2], task) for task, settings in METHODS.items()}
    published_scores = tables.read_published_scores(None if quick else published)

    sections = {"Settings": tables.format_settings_table(methods)}
    for task, settings in methods.items():
        sections[task] = tables.format_task_table(runner, scenes, task, settings, published_scores)
    sections["Other thresholds"] = tables.format_threshold_table(runner, scenes, methods["deblur"])
    sections["Other settings"] = tables.format_sensitivity_table(runner, scenes[:2], methods)
    crop = Scene(paths[0], side=16 if quick else 32)
    sections["The minimum"] = _compare_final_energies(runner, crop, methods["deblur"], 1000 if quick else 5000)
    _write_figure_2(runner, scenes[0], methods, output / "figure2.png")
    blind_runner = Runner(blind or denoiser, output / "traces")
    sections["Figure 1"] = _write_figure_1(blind_runner, scenes[0], 100 if quick else 1000, output / "figure1.png")

    text = "\n".join(f"## {title}\n\n{section}" for title, section in sections.items())
    (output / "tables.md").write_text(text, "utf-8")
    click.echo(text)


if __name__ == "__main__":
    main()
