"""Comparisons with the paper's method in plain eager torch."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

import pnpfast
from pnpfast.denoisers import Denoiser

from ..common import baselines
from ..common.backends import CPU
from ..common.datasets import to_batch
from ..common.report import Rows
from ..common.solver_benchmarks import TV_EPSILON, TV_WEIGHT, measure_iteration
from ..common.synthetic import simulate_measurement
from .comparison import compare_methods, create_entries
from .inputs import Inputs

PSF = pnpfast.psf.gaussian(1)
NOISE = 0.02
TAU, GAMMA = 30, 2
DNCNN_NAME = "dncnn_s25_saoyan"


def _blur_image(truth: Tensor) -> Tensor:
    return simulate_measurement(truth, pnpfast.Blur(PSF, "reflect"), NOISE)


@torch.no_grad()
def _run_eager(f: Tensor, denoiser: Denoiser, tau: float, step_count: int) -> Tensor:
    """`Prox`, which equals `Conv` if `tau` is zero."""
    margin = len(PSF) // 2
    start = f.new_zeros(1, 1, *(length + 2 * margin for length in f.shape[2:]))
    blur = baselines.create_fft_blur(f.new_tensor(PSF), start.shape[2:])

    def propose(u: Tensor, data_gradient: Tensor) -> Tensor:
        return u - denoiser.network(u - tau * data_gradient, None)

    result = baselines.run_backtracking_descent(f, start, blur, TV_WEIGHT, TV_EPSILON, step_count, propose, GAMMA)
    return result.image[..., margin:-margin, margin:-margin]


def _run_pnpfast(f: Tensor, **options: Any) -> Any:
    return pnpfast.deblur(f, PSF, noise=NOISE, **options).image


def compare_time_to_peak(inputs: Inputs) -> Rows:
    """The paper's deblurring. `Prox` with DnCNN peaks after about 50 steps, at a published 29.48 and 34.33 dB."""
    dncnn = inputs.load_denoiser(DNCNN_NAME)
    for name, image in zip(("Cameraman", "House"), inputs.read_test_set("set12"), strict=False):
        truth = to_batch(image)
        f = _blur_image(truth)
        workloads = {
            f"pnpfast, {count} steps": partial(_run_pnpfast, f, method=pnpfast.Anneal(count)) for count in (4, 2, 8)
        }
        workloads["eager, 50 steps"] = partial(_run_eager, f, dncnn, TAU, step_count=50)
        yield from compare_methods(name, create_entries(workloads, truth))


def compare_paper_methods(inputs: Inputs) -> Rows:
    """Ten steps of the paper's methods on Cameraman, with the same DnCNN on both sides."""
    truth = to_batch(inputs.read_test_set("set12")[0])
    f = _blur_image(truth)
    dncnn = inputs.load_denoiser(DNCNN_NAME)
    regularizer = pnpfast.HuberTV(TV_WEIGHT, TV_EPSILON)
    solve = partial(
        _run_pnpfast, f, denoiser=dncnn.bare, regularizer=regularizer, start=0, data_range=(0, 1), stop=None
    )
    for method, tau in ((pnpfast.Prox(TAU, gamma=GAMMA), TAU), (pnpfast.Conv(gamma=GAMMA), 0)):
        workloads = {
            "pnpfast": partial(solve, method=method, max_iterations=10),
            "eager": partial(_run_eager, f, dncnn, tau, step_count=10),
        }
        yield from compare_methods(type(method).__name__, create_entries(workloads, truth), round_count=2)


def compare_iteration(inputs: Inputs) -> Rows:
    """One safeguarded iteration without a denoiser: grey, under a 9² Gaussian."""
    for side, step_count in ((256, 200), (1024, 40), (4096, 10)):
        yield from measure_iteration(side, step_count, CPU, include_compiled=True)
