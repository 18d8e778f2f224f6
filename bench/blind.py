"""PSNR in dB of deblurring without a PSF, beside the true PSF, the input and Polyblur; and the time to estimate."""

import time
from collections.abc import Callable, Iterator
from importlib import import_module
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import click
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage, signal
from skimage import data as samples

import pnpfast
from pnpfast import psf
from pnpfast.blind.estimator import PsfSearch
from pnpfast.core.memory import HOST
from training.psf_bank import draw_shake

from .common.captures import store_as_8_bit
from .common.datasets import EXISTING_DIRECTORY, Datasets, read_image
from .common.report import Report, Row
from .common.varying_blurs import VARYING_BLURS

BORDER, MAX_SHIFT = 15, 7

FAMILIES: dict[str, Callable[[Generator], NDArray]] = {
    "defocus": lambda rng: psf.disk(rng.uniform(2, 7)),
    "softness": lambda rng: psf.gaussian(rng.uniform(1.5, 3)),
    "motion": lambda rng: psf.motion(rng.uniform(7, 25), rng.uniform(0, 180)),
    "shake": lambda rng: draw_shake(rng, 31),
    "mild softness": lambda rng: psf.gaussian(rng.uniform(0.9, 1.5)),
}

POLYBLUR_SETTINGS: list[dict[str, Any]] = [{}, {"n_iter": 3, "c": 0.362, "b": 0.468, "alpha": 6, "beta": 1}]
"""Its defaults, and a stronger setting. It gets the better mean of the two."""


def measure_aligned_psnr(image: NDArray, truth: NDArray) -> float:
    """The PSNR of the clipped `image` less its border, at the best shift in bilinear steps of a quarter pixel."""
    image, expected = np.atleast_3d(image).clip(0, 1), np.atleast_3d(truth)[BORDER:-BORDER, BORDER:-BORDER]
    search = image[BORDER - MAX_SHIFT : MAX_SHIFT - BORDER, BORDER - MAX_SHIFT : MAX_SHIFT - BORDER].astype(float)
    errors = signal.correlate(search**2, np.ones_like(expected), "valid") - 2 * signal.correlate(
        search, expected, "valid"
    )
    whole = MAX_SHIFT - np.array(np.unravel_index(errors.argmin(), errors.shape)[:2])
    shifts = (whole + fraction for fraction in product(np.arange(-0.75, 1, 0.25), repeat=2))
    shifted = (ndimage.shift(image, (*shift, 0), order=1)[BORDER:-BORDER, BORDER:-BORDER] for shift in shifts)
    return -10 * np.log10(max(min(np.mean((x - expected) ** 2) for x in shifted), 1e-10))


def _save_capture(blurred: Any, seed: int) -> NDArray:
    """With noise of 1/255, as a JPEG of quality 90."""
    return store_as_8_bit(blurred + np.random.default_rng(seed).normal(size=blurred.shape) / 255, 90)


def _score_capture(truth: NDArray, capture: NDArray, true_psf: NDArray) -> list[float]:
    """The PSNR of the input, of the blind result, and of the result with the true PSF."""
    results = (np.asarray(pnpfast.deblur(capture, kernel).image) for kernel in (None, true_psf))
    return [measure_aligned_psnr(image, truth) for image in (capture, *results)]


def _summarize_scores(name: str, scores: list[list[float]]) -> Row:
    before, blind, known = np.transpose(scores)
    decibels = {"input": before.mean(), "blind": blind.mean(), "true PSF": known.mean()}
    decibels |= {"least gain": (blind - before).min(), "largest error ratio": 10 ** ((known - blind).max() / 10)}
    counts = {"cases": len(scores), "error ratio over 2": int((known - blind > 10 * np.log10(2)).sum())}
    return {"blur": name, **counts} | {key: round(float(value), 2) for key, value in decibels.items()}


def _score_polyblur(truths: list[NDArray], captures: list[NDArray]) -> float:
    with patch.object(torch.jit, "script", lambda function: function, create=True):  # which torch has removed
        deblur = import_module("polyblur").polyblur_deblurring
    means = [
        np.mean(
            [measure_aligned_psnr(deblur(f.astype("f4"), **setting), u) for u, f in zip(truths, captures, strict=True)]
        )
        for setting in POLYBLUR_SETTINGS
    ]
    return round(float(max(means)), 2)


def score_captures(data: Path, _: int) -> Iterator[Row]:
    prefixes = [str(path).removesuffix("blurred.png") for path in sorted(data.glob("real/levin/*_blurred.png"))]
    images = ([read_image(Path(f"{prefix}{name}.png")) for name in ("sharp", "blurred")] for prefix in prefixes)
    scores = [
        _score_capture(u, f, np.load(f"{prefix}psf.npy")) for (u, f), prefix in zip(images, prefixes, strict=True)
    ]
    yield _summarize_scores("Levin's captures", scores)


def score_simulations(data: Path, image_count: int) -> Iterator[Row]:
    crops = Datasets(data).read_test_set("cbsd68_crops")
    for index, (name, draw_psf) in enumerate(FAMILIES.items()):
        rng = np.random.default_rng(index)
        truths = [crops[i] for i in rng.choice(len(crops), image_count, replace=False)]
        psfs = [draw_psf(rng) for _ in truths]
        captures = [_save_capture(pnpfast.Blur(psfs[i], "reflect").forward(u), i) for i, u in enumerate(truths)]
        row = _summarize_scores(name, list(map(_score_capture, truths, captures, psfs)))
        yield row | {"Polyblur": _score_polyblur(truths, captures)} if name == "mild softness" else row


def _estimate_single_psf(capture: NDArray) -> Any:
    return PsfSearch().rank_candidates(capture.__getitem__, capture.shape, "YXC"[: capture.ndim])[1].psf


def score_varying_blurs(data: Path, image_count: int) -> Iterator[Row]:
    """The best single PSF is the best for each image of the blind estimate, the centre's and the frame's mean."""
    datasets = Datasets(data)
    photographs = [*datasets.read_test_set("set12")[7:], samples.astronaut() / 255, samples.coffee() / 255]
    photographs += [samples.chelsea() / 255, samples.rocket() / 255, *datasets.read_test_set("cbsd68_crops")]
    for index, (name, simulate) in enumerate(VARYING_BLURS.items()):
        rng, scores = np.random.default_rng(index), []
        for seed, truth in enumerate(photographs[:image_count]):
            blurred, singles = simulate(rng, truth)
            capture = _save_capture(blurred, seed)
            result = pnpfast.deblur(capture)
            is_grid = isinstance(result.psf, pnpfast.VaryingBlur)
            singles.append(_estimate_single_psf(capture) if is_grid else result.psf)
            images = (capture, result.image, *(pnpfast.deblur(capture, kernel).image for kernel in singles))
            before, blind, *others = (measure_aligned_psnr(np.asarray(image), truth) for image in images)
            scores.append((before, blind, max(others), is_grid))
        before, blind, single, is_grid = np.transpose(scores)
        decibels = {"input": before.mean(), "blind": blind.mean(), "best single PSF": single.mean()}
        decibels["least gain"] = (blind - before).min()
        counts = {"blur": name, "cases": len(scores), "grids": int(is_grid.sum())}
        yield counts | {key: round(float(value), 2) for key, value in decibels.items()}


def score_sharp_images(data: Path, _: int) -> Iterator[Row]:
    datasets = Datasets(data)
    images = [*datasets.read_test_set("cbsd68_crops"), *datasets.read_test_set("set12")]
    estimates = zip(images, map(pnpfast.estimate_psf, images), strict=True)
    changed = [(image, kernel) for image, kernel in estimates if getattr(kernel, "shape", None) != (1, 1)]
    scores = [measure_aligned_psnr(np.asarray(pnpfast.deblur(u, kernel).image), u) for u, kernel in changed]
    yield {"blur": "none", "cases": len(images), "changed": len(changed), "their PSNR": np.round(scores, 1).tolist()}


def measure_times(data: Path, _: int) -> Iterator[Row]:
    kernel = draw_shake(np.random.default_rng(0), 31)
    for (height, width), round_count in (((256, 256), 5), ((1024, 1024), 3), ((3000, 4000), 1)):
        scene = Datasets(data).create_mosaic(1, 3, height, width)
        capture = pnpfast.Blur(kernel, "reflect").forward(scene) + torch.randn_like(scene) / 255
        seconds = []
        for _ in range(round_count):
            start = time.perf_counter()
            estimate = pnpfast.estimate_psf(capture)
            middle = time.perf_counter()
            pnpfast.deblur(capture, estimate)
            seconds.append((middle - start, time.perf_counter() - middle))
        estimating, solving = (round(median(column), 2) for column in zip(*seconds, strict=True))
        yield {"size": f"{width}×{height}", "seconds to estimate": estimating, "seconds to solve": solving}


PARTS = {
    "captures": score_captures,
    "simulated": score_simulations,
    "varying": score_varying_blurs,
    "sharp": score_sharp_images,
    "time": measure_times,
}


@click.command()
@click.argument("data", type=EXISTING_DIRECTORY)
@click.option("-o", "--output", type=Path, default="runs/blind.json", show_default=True)
@click.option("-k", "--part", "parts", type=click.Choice(list(PARTS)), multiple=True, help="Only these parts.")
@click.option("--images", "image_count", default=12, show_default=True, help="For each kind of simulated blur.")
def main(data: Path, output: Path, parts: tuple[str, ...], image_count: int) -> None:
    """Score blind deblurring on the captures and test sets under DATA."""
    report = Report(output, HOST)
    for name in parts or PARTS:
        for row in PARTS[name](data, image_count):
            report.add_row(row)


if __name__ == "__main__":
    main()
