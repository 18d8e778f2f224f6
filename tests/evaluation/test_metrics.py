"""PSNR and SSIM against scikit-image."""

import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from pnpfast.evaluation.metrics import compute_psnr, compute_ssim

from ..support import add_noise, load_photograph


@pytest.mark.parametrize("data_range", [1, 255])
@pytest.mark.parametrize(("height", "width", "colour"), [(40, 33, False), (31, 48, True), (7, 7, False)])
def test_metrics_match_scikit_image(height, width, colour, data_range):
    truth = data_range * load_photograph(height, width, colour)
    image = add_noise(truth, 0.05 * data_range)
    expected_ssim = structural_similarity(image, truth, data_range=data_range, channel_axis=2 if colour else None)
    expected_psnr = peak_signal_noise_ratio(truth, image, data_range=data_range)
    assert compute_ssim(image, truth, data_range) == pytest.approx(expected_ssim, abs=1e-12)
    assert compute_psnr(image, truth, data_range) == pytest.approx(expected_psnr, abs=1e-12)


@pytest.mark.filterwarnings("error")
def test_equal_images_have_infinite_psnr():
    assert compute_psnr(np.eye(8), np.eye(8)) == np.inf


@pytest.mark.parametrize("metric", [compute_psnr, compute_ssim])
def test_different_shapes_are_not_broadcast(metric):
    with pytest.raises(ValueError, match=r"\(8, 1\); expected truth.shape \(8, 8\)"):
        metric(np.ones((8, 1)), np.eye(8))


def test_ssim_rejects_image_smaller_than_window():
    with pytest.raises(ValueError, match="at least 7"):
        compute_ssim(np.eye(6), np.eye(6))
