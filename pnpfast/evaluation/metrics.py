"""Full-reference quality metrics, for images of shape (H, W) or (H, W, C)."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import uniform_filter

SSIM_WINDOW = 7
SSIM_K1, SSIM_K2 = 0.01, 0.03


def _convert_pair(image: ArrayLike, truth: ArrayLike) -> tuple[NDArray, NDArray]:
    image, truth = np.asarray(image, np.float64), np.asarray(truth, np.float64)
    if image.shape != truth.shape:
        raise ValueError(f"image has shape {image.shape}; expected truth.shape {truth.shape}")
    return image, truth


def compute_psnr(image: ArrayLike, truth: ArrayLike, data_range: float = 1.0) -> float:
    """Return the peak signal-to-noise ratio in dB, over all values; infinity if the arrays are equal.

    Args:
        image: The image to score, of any shape.
        truth: The reference.
        data_range: The peak, in the arrays' units.

    Raises:
        ValueError: If the shapes differ.

    Example:
        >>> round(compute_psnr([0.1, 0.9], [0, 1]), 6)
        20.0
    """
    image, truth = _convert_pair(image, truth)
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(data_range**2 / np.mean((image - truth) ** 2)))


def _compute_plane_ssim(x: NDArray, y: NDArray, data_range: float) -> float:
    interior = slice(SSIM_WINDOW // 2, -(SSIM_WINDOW // 2))

    def average_windows(values: NDArray) -> NDArray:
        return uniform_filter(values, SSIM_WINDOW)[interior, interior]

    mean_x, mean_y = average_windows(x), average_windows(y)
    mean_product = mean_x * mean_y
    mean_square_sum = mean_x**2 + mean_y**2
    bessel_correction = SSIM_WINDOW**2 / (SSIM_WINDOW**2 - 1)
    covariance = bessel_correction * (average_windows(x * y) - mean_product)
    variance_sum = bessel_correction * (average_windows(x * x + y * y) - mean_square_sum)
    c1, c2 = (SSIM_K1 * data_range) ** 2, (SSIM_K2 * data_range) ** 2
    luminance = (2 * mean_product + c1) / (mean_square_sum + c1)
    contrast_structure = (2 * covariance + c2) / (variance_sum + c2)
    return float(np.mean(luminance * contrast_structure))


def compute_ssim(image: ArrayLike, truth: ArrayLike, data_range: float = 1.0) -> float:
    """Return the structural similarity with scikit-image's defaults: uniform 7×7 windows, averaged over channels.

    Args:
        image: The image to score, (H, W) or (H, W, C).
        truth: The reference.
        data_range: The difference between white and black, in the arrays' units.

    Raises:
        ValueError: If the shapes differ, or a side is shorter than the window.

    Example:
        >>> round(compute_ssim(np.eye(8), np.eye(8)), 6)
        1.0
    """
    image, truth = _convert_pair(image, truth)
    if truth.ndim not in (2, 3) or min(truth.shape[:2]) < SSIM_WINDOW:
        raise ValueError(f"SSIM needs (H, W) or (H, W, C) with H and W of at least {SSIM_WINDOW}, not {truth.shape}")
    image_planes, truth_planes = (np.moveaxis(np.atleast_3d(array), 2, 0) for array in (image, truth))
    return float(
        np.mean([_compute_plane_ssim(x, y, data_range) for x, y in zip(image_planes, truth_planes, strict=True)])
    )
