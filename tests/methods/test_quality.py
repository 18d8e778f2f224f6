"""Lower bounds on the PSNR on external datasets. bench/quality.py computes the full table."""

import numpy as np
import pytest

import pnpfast
from bench import quality


def compute_mean_psnr(data_directory, suite, **options):
    return np.mean(
        [
            quality.measure_psnr(case, **options)
            for case in quality.create_suites(data_directory, every_psf=False)[suite]()
        ]
    )


def test_real_camera_shake_with_defaults(data_directory):
    assert compute_mean_psnr(data_directory, "Levin's captures") > 33


@pytest.mark.parametrize("weights", [None, "ffdnet_gray"])
def test_eight_steps_exceed_the_best_published_psnr(data_directory, weights):
    denoiser = weights and pnpfast.load_denoiser(data_directory / f"denoisers/{weights}.safetensors")
    assert (
        compute_mean_psnr(data_directory, "Set12, Gaussian blur", denoiser=denoiser, method=pnpfast.Anneal(8)) > 31.17
    )
