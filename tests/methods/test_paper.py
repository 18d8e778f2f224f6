"""The methods of Sommerhoff, Kolb and Moeller (2019), against NumPy and SciPy references."""

import numpy as np
import pytest
import torch
from scipy import ndimage, optimize

import pnpfast
from pnpfast import Conv, GradientDescent, HuberTV, Prox

from ..support import add_noise, compute_huber_tv, load_photograph, make_random_psf, smooth_image


def test_unguarded_prox_matches_the_published_scheme_and_diverges():
    f, kernel = load_photograph(20, 20), make_random_psf(3) / make_random_psf(3).sum()
    u, options = (
        np.zeros_like(f),
        {"denoiser": smooth_image, "data_range": (0, 1), "start": 0, "stop": None, "max_iterations": 4},
    )
    for _ in range(4):
        gradient_step = u - 30 * ndimage.correlate(ndimage.convolve(u, kernel, mode="wrap") - f, kernel, mode="wrap")
        u = smooth_image(torch.tensor(gradient_step)[None, None], torch.tensor([25 / 255]).double())[0, 0].numpy()
    result = pnpfast.deblur(f, kernel, boundary="wrap", method=Prox(30), safeguard=False, **options)
    np.testing.assert_allclose(result.image, u, rtol=1e-4)
    assert result.energy[-1] > 1e6 * result.energy[0]


@pytest.mark.parametrize("method", [GradientDescent(), Conv(), Prox(tau=1, gamma=0.1)])
def test_method_converges_to_the_lbfgs_minimiser(method):
    kernel = make_random_psf(3) / make_random_psf(3).sum()
    f = add_noise(ndimage.convolve(load_photograph(10, 12), kernel, mode="wrap"), 0.02)

    def compute_energy(u):
        u = u.reshape(f.shape)
        return np.sum((ndimage.convolve(u, kernel, mode="wrap") - f) ** 2) / 2 + compute_huber_tv(u, 0.01, 0.05)

    optimum = optimize.minimize(
        compute_energy, f.ravel(), method="L-BFGS-B", options={"ftol": 1e-14, "gtol": 1e-9, "maxfun": 10**6}
    )
    options = {"regularizer": HuberTV(0.01, 0.05), "denoiser": smooth_image, "stop": None, "max_iterations": 3000}
    result = pnpfast.deblur(f, kernel, boundary="wrap", method=method, **options)
    assert result.energy[-1] == pytest.approx(optimum.fun, rel=1e-4)
    np.testing.assert_allclose(result.image.ravel(), optimum.x, atol=3e-3)
