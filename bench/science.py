"""Microscopy and astronomy with default settings, against Richardson-Lucy at its best iteration."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import tifffile
from astropy.io import fits
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter

import pnpfast
from pnpfast import psf
from pnpfast.evaluation.timing import time_call
from pnpfast.solver.options import select_device

from .common.backends import CPU
from .common.datasets import EXISTING_DIRECTORY
from .common.photometry import STAR_PSF, measure_photometry, simulate_star_grid
from .common.report import Report
from .common.specimens import (
    Specimen,
    draw_filaments,
    draw_nuclei,
    draw_stars,
    iterate_richardson_lucy,
    simulate_specimen,
)

MAX_BASELINE_ITERATIONS = 2000
MAX_PSNR_DROP = 0.3
"""Richardson-Lucy stops once it is this many dB under its best."""

PHOTOMETRY_SKIES = {"sky 200": (200, 200), "sky 200 to 300": (200, 300), "sky 10": (10, 10)}
PHOTOMETRY_SNRS = (5, 10, 30, 300)


class Capture(NamedTuple):
    name: str
    f: NDArray
    psf: NDArray


def create_specimens(data_directory: Path) -> dict[str, Specimen]:
    bars_directory = data_directory / "real/microscopy/bars"
    truth, f, kernel = (tifffile.imread(bars_directory / f"{name}.tif") for name in ("truth", "blurred", "psf"))
    widefield = psf.widefield(1.2, 520, (0.2, 0.09), 1.33, planes=23)
    confocal = psf.confocal(1.2, 520, (0.15, 0.06), 1.33)
    plane, stack = (192, 192), (32, 56, 56)
    rng = np.random.default_rng(7)
    simulate = partial(simulate_specimen, rng)
    return {
        "bars": Specimen(truth, f, kernel, background=100),
        "filaments": simulate(draw_filaments(rng, plane), psf.gaussian(1.8), photons=150, sky=3),
        "nuclei": simulate(draw_nuclei(rng, plane), psf.gaussian(2.2), photons=40, sky=3),
        "point stars": simulate(draw_stars(rng, plane), psf.moffat(3.5), photons=3000, sky=60),
        "resolved stars": simulate(draw_stars(rng, plane, sigma=0.6), psf.moffat(3.5), photons=3000, sky=60),
        "filaments, widefield stack": simulate(draw_filaments(rng, stack), widefield, photons=250, sky=2),
        "nuclei, widefield stack": simulate(draw_nuclei(rng, stack), widefield, photons=250, sky=2),
        "nuclei, confocal stack": simulate(draw_nuclei(rng, stack), confocal, photons=40, sky=1),
    }


def _score_richardson_lucy(specimen: Specimen) -> dict[str, float]:
    iterates = iterate_richardson_lucy(specimen)
    scores, durations = [], []
    for _ in range(MAX_BASELINE_ITERATIONS):
        image, seconds = time_call(lambda: next(iterates), CPU)
        durations.append(seconds)
        scores.append(specimen.compute_psnr(image))
        if scores[-1] < max(scores) - MAX_PSNR_DROP:
            break
    best_count = int(np.argmax(scores)) + 1
    best = {"Richardson-Lucy": max(scores), "its iterations": best_count, "its seconds": sum(durations[:best_count])}
    return best | {"seconds of 50 iterations": 50 * float(np.median(durations))}


def score_specimen(specimen: Specimen) -> dict[str, float]:
    deblur = partial(pnpfast.deblur, specimen.f, specimen.psf)
    result, seconds = time_call(deblur, select_device(None, "auto"))
    fast, fast_seconds = time_call(partial(deblur, method=pnpfast.Anneal(2)), select_device(None, "auto"))
    image = np.asarray(result.image)
    return {
        "input": specimen.compute_psnr(specimen.f),
        "pnpfast": specimen.compute_psnr(image),
        "seconds": seconds,
        "2 steps": specimen.compute_psnr(np.asarray(fast.image)),
        "seconds of 2 steps": fast_seconds,
        "flux": float((image - specimen.background).sum() / (specimen.truth - specimen.background).sum()),
        "no denoiser": specimen.compute_psnr(np.asarray(deblur(denoiser="none").image)),
        **_score_richardson_lucy(specimen),
    }


def read_captures(real_directory: Path) -> Iterator[Capture]:
    for name in ("bars", "bead"):
        directory = real_directory / "microscopy" / name
        yield Capture(name, tifffile.imread(directory / "blurred.tif"), tifffile.imread(directory / "psf.tif"))
    directory = real_directory / "astronomy"
    for name, psf_name in (("hst_galaxies.fits.gz", "hst_psf.fits.gz"), ("sdss_ic3478.fits", "sdss_psf.fits")):
        yield Capture(name, fits.getdata(directory / name), fits.getdata(directory / psf_name))


def measure_flux_conservation(f: NDArray, kernel: NDArray, **options: Any) -> dict[str, float]:
    """Return the flux above the background relative to that of `f`, and the darkest 3×3 mean's undershoot in σ."""
    result = pnpfast.deblur(f, kernel, **options)
    image = np.asarray(result.image)
    background = result.photons.background
    reblurred = np.asarray(pnpfast.Blur(kernel).forward(result.full))
    data_flux = (f - background).sum(dtype=float)
    return {
        "flux, blurred again": float((reblurred - background).sum() / data_flux),
        "flux in the frame": float((image - background).sum() / data_flux),
        "deepest ring": float((background - uniform_filter(image, 3).min()) / result.noise),
    }


def score_photometry(
    snr: float, sky_range: tuple[float, float], cell_count: int = 10, **options: Any
) -> dict[str, float]:
    grid = simulate_star_grid(snr, sky_range, cell_count)
    return measure_photometry(np.asarray(pnpfast.deblur(grid.f, STAR_PSF, **options).image), grid)


@click.command()
@click.argument("data", type=EXISTING_DIRECTORY)
@click.option("-o", "--output", type=Path, default="runs/science.json", show_default=True)
@click.option("-k", "--match", default="", help="Only the rows whose name contains this.")
def main(data: Path, output: Path, match: str) -> None:
    """Score simulated specimens, and check the real files under DATA."""
    report = Report(output, select_device(None, "auto"))
    measurements: dict[str, Callable[[], dict[str, float]]] = {
        name: partial(score_specimen, specimen) for name, specimen in create_specimens(data).items()
    }
    for name, f, kernel in read_captures(data / "real"):
        measurements[f"real: {name}"] = partial(measure_flux_conservation, f, kernel)
        measurements[f"real: {name}, no denoiser"] = partial(measure_flux_conservation, f, kernel, denoiser="none")
    for (name, sky_range), snr in product(PHOTOMETRY_SKIES.items(), PHOTOMETRY_SNRS):
        score = partial(score_photometry, snr, sky_range)
        measurements[f"photometry: {name}, SNR {snr}"] = score
        measurements[f"photometry: {name}, SNR {snr}, no denoiser"] = partial(score, denoiser="none")
    for name, measure in measurements.items():
        if match in name:
            report.add_row({"scene": name} | {key: round(value, 3) for key, value in measure().items()})


if __name__ == "__main__":
    main()
