"""Random blurred images with the faults of real ones, each with the noise level that restores it best."""

from collections.abc import Callable
from io import BytesIO
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image
from scipy import fft, ndimage, signal

from .psf_bank import draw_camera_blur
from .synthetic import draw_log_uniform

SIDE_SHARES = {24: 0.04, 32: 0.1, 48: 0.12, 64: 0.16, 96: 0.22, 128: 0.17, 180: 0.12, 256: 0.055, 512: 0.015}
CLEAN_SHARE = 0.28

SEARCHED_LEVELS = np.geomspace(2e-4, 0.5, 24)
CORRECTION_WEIGHTS, LARGE_CORRECTION, LARGE_CORRECTION_DISCOUNT, FLATTENING = (0.8, 0.6, 1.9), 0.45, 0.4, 1.5
"""Of `predict_best_noise`, in the log of the level. They are fitted to searches with the solver."""


class BestNoise(NamedTuple):
    level: float
    sensitivity: float = 1  # the PSNR that another level loses, relative to that under white noise


class Capture(NamedTuple):
    f: NDArray  # (H, W, C)
    psf: NDArray  # as the solver receives it
    best_noise: BestNoise
    is_clean: bool  # the PSF is exact and the noise is white


def _convolve_valid(scene: NDArray, psf: NDArray, side: int) -> NDArray:
    """The central `side`² pixels of the blurred `scene`."""
    start = (len(scene) - side - len(psf) + 1) // 2
    window = slice(start, start + side + len(psf) - 1)
    return signal.fftconvolve(scene[window, window].astype("f4"), psf[..., None].astype("f4"), "valid", (0, 1))


def _find_log_minimum(errors: NDArray) -> float:
    """The log of the level at which `errors`, one for each of SEARCHED_LEVELS, are least, by a parabola."""
    index = int(np.clip(errors.argmin(), 1, len(errors) - 2))
    below, centre, above = np.log(errors[index - 1 : index + 2] + 1e-30)
    offset = np.clip((below - above) / max(2 * (below + above - 2 * centre), 1e-12), -1, 1)
    return float(np.log(SEARCHED_LEVELS[index]) + offset * np.log(SEARCHED_LEVELS[1] / SEARCHED_LEVELS[0]))


def predict_best_noise(truth: NDArray, error: NDArray, psf: NDArray) -> BestNoise:
    """The solver's best `noise` for data that are the blurred `truth` plus `error`, both (H, W, C).

    It is the error's RMS in luma, corrected for its spectrum and for its correlation with the scene, by how far each
    moves the best level of a Wiener filter; and for its variation across the image. That takes a hundredth of a search.
    """
    side = len(truth)
    truth, error = (x.mean(2) * x.shape[2] ** 0.5 for x in (truth, error))
    window = signal.windows.tukey(side + 2, 0.4)[1:-1]
    window = np.outer(window, window) / (window @ window)
    scene_spectrum, error_spectrum = (fft.rfft2((x - x.mean()) * window).ravel() for x in (truth, error))
    wrapped = np.zeros((side, side))
    np.add.at(wrapped, np.ix_(*2 * [(np.arange(len(psf)) - len(psf) // 2) % side]), psf)
    transfer = fft.rfft2(wrapped).ravel()
    squared_frequency = (fft.fftfreq(side)[:, None] ** 2 + fft.rfftfreq(side) ** 2).ravel().clip(side**-2)
    scene_power, gain, variance = abs(scene_spectrum) ** 2, abs(transfer) ** 2, np.mean(error**2) + 1e-12
    damping = np.outer(SEARCHED_LEVELS**2, squared_frequency / (np.mean(scene_power * squared_frequency) + 1e-12))
    weights = 1 / np.square(gain + damping)
    blur_error, noise_error = (weights * damping**2) @ scene_power, weights @ (gain * abs(error_spectrum) ** 2)
    cross_term = 2 * (weights * damping) @ (error_spectrum * (transfer * scene_spectrum).conj()).real
    white = _find_log_minimum(blur_error + variance * weights @ gain)
    coloured = _find_log_minimum(blur_error + noise_error)
    biased = _find_log_minimum(blur_error + noise_error - cross_term)
    variation = np.log(np.mean((ndimage.uniform_filter(error**2, 9) / variance) ** 3) + 1e-12) / 6
    correction = np.dot(CORRECTION_WEIGHTS, [coloured - white, biased - coloured, variation])
    correction -= LARGE_CORRECTION_DISCOUNT * max(correction - LARGE_CORRECTION, 0)
    return BestNoise(float(variance**0.5 * np.exp(correction)), 1 / (1 + FLATTENING * max(correction, 0)))


def _draw_psf(rng: Generator, side: int) -> NDArray:
    if rng.random() < 0.02:
        return np.ones((1, 1))
    psf = draw_camera_blur(rng, max(2 * round(side * rng.uniform(0.05, 0.16)) + 1, 2 * int(rng.integers(5, 11)) + 1))
    return psf / psf.sum()


def _perturb_psf(rng: Generator, psf: NDArray) -> NDArray:
    """Scaled and turned, or replaced by a Gaussian, or with the noise and the missing faint taps of an estimate."""
    psf, strength, kind = np.pad(psf, len(psf) // 6 + 1), rng.uniform(0.2, 1), rng.random()
    centre = np.reshape(ndimage.center_of_mass(psf), (2, 1, 1))
    coordinates = np.indices(psf.shape) - centre
    if kind < 0.5:
        angle = np.radians(rng.uniform(-12, 12) * strength)
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        matrix = rotation * 1.45 ** (rng.choice([-1, 1]) * strength * (rng.random() < 0.85))
        psf = ndimage.map_coordinates(psf, np.tensordot(matrix, coordinates, 1) + centre, order=2).clip(0)
    elif kind < 0.6 and np.allclose(psf, psf.T):
        squared_radius = (coordinates**2).sum(0)
        psf = np.exp(-squared_radius / ((psf * squared_radius).sum() * rng.uniform(0.7, 1.4) + 0.1))
    else:
        psf = ndimage.gaussian_filter(psf * np.exp(0.4 * strength * rng.normal(size=psf.shape)), rng.uniform(0, 0.7))
        psf *= psf > rng.uniform(-0.05, 0.12) * strength * psf.max()
    return psf / psf.sum()


def _blur_imperfectly(rng: Generator, scene: NDArray, psf: NDArray, side: int) -> NDArray:
    """In linear light, by a PSF that may change across the frame."""
    exponent, light = max(rng.uniform(0.5, 2.2), 1), scene.clip(0) + 0.02
    blurred = _convolve_valid(light**exponent, psf, side)
    other = _convolve_valid(light**exponent, _perturb_psf(rng, psf), side)
    blurred += (other - blurred) * np.linspace(0, rng.uniform(0, 0.8), side)[:, None]
    return blurred.clip(0) ** (1 / exponent) - 0.02


def _draw_imperfect_noise(rng: Generator, blurred: NDArray, level: float) -> NDArray:
    noise = rng.standard_normal(blurred.shape, "f4")
    if rng.random() < 0.2:
        noise += rng.uniform(-1, 1) ** 2 * (noise[..., :1] - noise)
        noise = ndimage.gaussian_filter(noise, rng.uniform(0.35, 1.1), axes=(0, 1))
        noise /= noise.std()
    if rng.random() < 0.3:  # photons
        light = (blurred - blurred.min()) / (np.ptp(blurred) + 1e-6)
        noise *= np.sqrt(light + draw_log_uniform(rng, 0.005, 0.5))
    return level * noise


def _store_in_8_bits(rng: Generator, f: NDArray) -> NDArray:
    pixels = (255 * f).round().clip(0, 255).astype(np.uint8)
    if rng.random() < 0.55:
        quality, subsampling = round(99 - 50 * rng.random() ** 1.5), 2 * (rng.random() < 0.75)
        Image.fromarray(pixels.squeeze()).save(buffer := BytesIO(), "JPEG", quality=quality, subsampling=subsampling)
        pixels = np.atleast_3d(np.asarray(Image.open(buffer)))
    return pixels / 255


def _remove_shift(error: NDArray, blurred: NDArray) -> NDArray:
    """`error` less the part that a small shift of `blurred` explains, since a shifted result is no worse."""
    gradients = np.reshape(np.gradient(blurred, axis=(0, 1)), (2, -1))
    shift = np.linalg.solve(gradients @ gradients.T + 1e-9 * np.eye(2), gradients @ error.ravel())
    return error - (shift @ gradients).reshape(error.shape)


def draw_capture(rng: Generator, draw_scene: Callable[[int], NDArray]) -> Capture:
    """Degrade a scene. `draw_scene` returns one with the given side, and 1 or 3 channels from 0 to 1."""
    side = int(rng.choice(list(SIDE_SHARES), p=list(SIDE_SHARES.values())))
    true_psf, is_clean = _draw_psf(rng, side), rng.random() < CLEAN_SHARE
    psf = _perturb_psf(rng, true_psf) if not is_clean and rng.random() < 0.4 else true_psf
    margin = len(true_psf) * 2 // 3 + 2
    scene = draw_scene(side + 2 * margin)
    level = draw_log_uniform(rng, 7e-4, 0.12 if rng.random() < 0.35 else 0.03)
    if is_clean:
        f = _convolve_valid(scene, psf, side)
        return Capture(f + level * rng.standard_normal(f.shape, "f4"), psf, BestNoise(level), True)
    is_8_bit = rng.random() < 0.6
    if is_8_bit and rng.random() < 0.15:  # clipped at both ends
        scene = ((scene - scene.mean()) * draw_log_uniform(rng, 1.5, 10) + 0.5).clip(0, 1)
    f = _blur_imperfectly(rng, scene, true_psf, side) if rng.random() < 0.15 else _convolve_valid(scene, true_psf, side)
    f = f + _draw_imperfect_noise(rng, f, level)
    f = _store_in_8_bits(rng, f) if is_8_bit else f
    modelled = _convolve_valid(scene, psf, side)
    error = _remove_shift(f - modelled, modelled)
    error += (f == 1) * level * rng.standard_normal(f.shape) - (f == 1) * error  # a saturated pixel is only a bound
    return Capture(f, psf, predict_best_noise(scene[margin:-margin, margin:-margin], error, psf), False)
