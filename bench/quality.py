"""PSNR in dB on the public test sets, of the built-in prior or another denoiser, and of the FFDNet weights."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray
from skimage import data as samples

import pnpfast
from pnpfast import Blur, Downsample
from pnpfast.evaluation.cases import Case, create_random_mask, simulate_case
from pnpfast.evaluation.scoring import score_case
from pnpfast.operators import Operator
from pnpfast.solver.options import select_device

from .common.datasets import EXISTING_DIRECTORY, EXISTING_FILE, Datasets, read_image
from .common.report import Report
from .common.synthetic import create_gaussian_psf

Suite = Callable[[], Iterator[Case]]

CAPTURE_BORDER = 15
FFDNET_NAMES = {2: "ffdnet_gray", 3: "ffdnet_color"}  # by the number of image axes

COLUMNS: dict[str, dict[str, Any]] = {
    "built in": {},
    "no safeguard": {"safeguard": False},
    "FFDNet": {},
    "FFDNet, no safeguard": {"safeguard": False},
    "4 steps": {"method": pnpfast.Anneal(4)},
    "8 steps": {"method": pnpfast.Anneal(8)},
    "16 steps": {"method": pnpfast.Anneal(16)},
}
"""The keywords of `solve` for each column, apart from the denoiser."""


def _simulate_cases(
    truths: Sequence[NDArray], operators: Sequence[Operator], sigma: float, **changes: Any
) -> Iterator[Case]:
    """Degrade each image with the next of `operators`, cyclically. `changes` replace fields of each case."""
    for index, truth in enumerate(truths):
        case = simulate_case(truth, operators[index % len(operators)], sigma, seed=index)
        yield replace(case, **changes)


def _read_captures(directory: Path) -> Iterator[Case]:
    for path in sorted(directory.glob("*_blurred.png")):
        prefix = str(path).removesuffix("blurred.png")
        truth = read_image(Path(prefix + "sharp.png"))
        yield Case(truth, read_image(path), Blur(np.load(prefix + "psf.npy")), noise=None, border=CAPTURE_BORDER)


def _load_sample_images() -> dict[str, list[NDArray]]:
    """Return 8-bit crops of scikit-image's samples, by subject."""
    deep_field = samples.hubble_deep_field()
    return {
        "text": [samples.page()[:, :256], samples.text()[:, :256]],
        "astronomy": [deep_field[:256, :256], deep_field[400:656, 500:756]],
        "microscopy": [samples.immunohistochemistry()[:256, :256], samples.cell()[250:506, 280:536]],
        "texture": [load()[:256, :256] for load in (samples.brick, samples.grass, samples.gravel)],
    }


def create_suites(data_directory: Path, every_psf: bool = False) -> dict[str, Suite]:
    """Return, for each row's name, a function that yields its cases.

    With `every_psf`, each CBSD68 crop is blurred by all ten PSFs instead of one.
    """
    datasets = Datasets(data_directory)
    set12 = datasets.read_test_set("set12")
    small_images = set12[:7]  # those of 256²
    psfs = [*datasets.read_psfs(), np.ones((9, 9)), create_gaussian_psf(1.6, radius=12)]
    blurs = [Blur(psf, "wrap") for psf in psfs]
    copy_count = len(psfs) if every_psf else 1
    crops = [crop for crop in datasets.read_test_set("cbsd68_crops") for _ in range(copy_count)]

    suites: dict[str, Suite] = {
        "Set12, Gaussian blur": partial(_simulate_cases, set12, [Blur(pnpfast.psf.gaussian(1), "reflect")], 0.02),
        "Set12, 4× upscaling": partial(_simulate_cases, set12, [Downsample(4)], 0.02),
    }
    for level in (2.55, 7.65, 12.75):  # the published figures are of unclipped results
        suites[f"CBSD68, noise {level}"] = partial(_simulate_cases, crops, blurs, level / 255, clips_result=False)
    downsamplers = [Downsample(2), Downsample(4, "bicubic", "reflect")]
    suites |= {
        "Levin's captures": partial(_read_captures, data_directory / "real/levin"),
        "one-pixel PSF": partial(_simulate_cases, small_images, [Blur([[1]])], 0.05),
        "noise-free upscaling": partial(_simulate_cases, small_images, downsamplers, 0),
        "noise-free inpainting": partial(_simulate_cases, small_images, [create_random_mask((256, 256), 0.7)], 0),
    }
    for name, images in _load_sample_images().items():
        suites[name] = partial(_simulate_cases, 3 * [image / 255 for image in images], blurs[::2], 0.02)
    for sigma in (0.001, 0.005, 0.02, 0.1):
        suite = partial(_simulate_cases, small_images, blurs[3:], sigma)
        suites[f"noise {sigma} given"] = suite
        suites[f"noise {sigma} estimated"] = partial(suite, noise=None)
    return suites


def measure_psnr(case: Case, **options: Any) -> float:
    """Return the PSNR in dB of one solve of `case`. `options` are keywords of `solve`."""
    return score_case(case, **options).psnr


@click.command()
@click.argument("data", type=EXISTING_DIRECTORY)
@click.option("-o", "--output", type=Path, default="runs/quality.json", show_default=True)
@click.option("-k", "--match", default="", help="Only the rows whose name contains this.")
@click.option("-c", "--column", "columns", type=click.Choice(list(COLUMNS)), multiple=True, help="Only these columns.")
@click.option("--every-psf", is_flag=True, help="Blur each CBSD68 crop with all ten PSFs, not one of them.")
@click.option("--denoiser", "weights", type=EXISTING_FILE, help="Weights that replace the built-in prior.")
@click.option("--steps", type=click.IntRange(1), help="Denoiser calls, in the columns that name no step count.")
@click.option("--device", help="A torch device.  [default: a GPU, if there is one]")
def main(
    data: Path,
    output: Path,
    match: str,
    columns: tuple[str, ...],
    every_psf: bool,
    weights: Path | None,
    steps: int | None,
    device: str | None,
) -> None:
    """Score the solver on the test sets under DATA."""
    suites = {name: suite for name, suite in create_suites(data, every_psf).items() if match in name}
    if not suites:
        raise click.BadParameter(f"no row's name contains {match!r}", param_hint="--match")
    try:
        solve_device = select_device(device, "auto")
        denoiser = pnpfast.load_denoiser(weights) if weights else None
        defaults = {"device": solve_device, "method": pnpfast.Anneal(steps)}
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    load_denoiser = cache(Datasets(data).load_denoiser)

    def measure_column(column: str, case: Case) -> float:
        selected = load_denoiser(FFDNET_NAMES[case.truth.ndim]) if column.startswith("FFDNet") else denoiser
        return measure_psnr(case, denoiser=selected, **defaults | COLUMNS[column])

    report = Report(output, solve_device)
    settings = {name: value for name, value in (("denoiser", weights and str(weights)), ("steps", steps)) if value}
    for name, suite in suites.items():
        cases = list(suite())
        start = time.perf_counter()
        row: dict[str, Any] = {"task": name, "cases": len(cases), **settings}
        for column in columns or COLUMNS:
            row[column] = round(fmean(measure_column(column, case) for case in cases), 2)
        report.add_row(row | {"seconds": round(time.perf_counter() - start)})


if __name__ == "__main__":
    main()
