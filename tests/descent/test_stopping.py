"""Stop rules, the iteration limit and cancellation."""

import numpy as np
import pytest

from pnpfast import Anneal, Blur, Discrepancy, GradientDescent, HuberTV, deblur, solve

from ..support import add_noise, load_photograph, make_random_psf, smooth_image

PSF = make_random_psf(5)
GREY = add_noise(Blur(PSF, "reflect").forward(load_photograph(40, 36)), 0.01)


def test_discrepancy_rule_stops_at_the_first_step_below_the_threshold():
    mean_squared_residuals, blur = [], Blur(PSF)
    options = {"method": GradientDescent(), "noise": 0.01, "regularizer": HuberTV(1e-4), "stop": Discrepancy(1.1)}
    result = solve(
        GREY,
        blur,
        callback=lambda preview: mean_squared_residuals.append(np.mean((blur.forward(preview.full) - GREY) ** 2)),
        **options,
    )
    assert mean_squared_residuals[-1] <= 1.1e-4 < min(mean_squared_residuals[:-1])
    assert (result.iterations, result.stopped) == (len(mean_squared_residuals), "the residual fell to the noise level")


@pytest.mark.parametrize(
    ("options", "iterations"),
    [({"max_iterations": 3}, 3), ({"stop": None, "max_iterations": 11}, 11), ({"max_iterations": 0}, 0)],
)
def test_max_iterations_sets_the_step_count(options, iterations):
    result = deblur(GREY, PSF, denoiser=smooth_image, method=Anneal(8), **options)
    assert (result.iterations, len(result.energy), result.stopped) == (
        iterations,
        iterations + 1,
        "max_iterations was reached",
    )


def test_callback_can_stop_the_solve():
    def callback(preview):
        if preview.iterations == 2:
            raise StopIteration

    result = deblur(GREY, PSF, method=Anneal(4), callback=callback)
    assert (result.iterations, result.stopped) == (2, "the callback stopped it")
