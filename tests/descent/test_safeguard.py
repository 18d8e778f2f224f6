"""The descent guarantee, checked against energies recomputed from the iterates in float64."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pnpfast
from pnpfast import Anneal, Blur, Conv, Downsample, HuberTV, Prox
from pnpfast.solver.loop import SolverLoop

from ..support import add_noise, compute_huber_tv, compute_psnr, load_photograph, make_random_psf

FAULTY_DENOISERS = {
    "noise": lambda x, sigma: torch.randn_like(x),
    "NaN": lambda x, sigma: x * torch.nan,
    "one NaN": lambda x, sigma: torch.where(x == x.max(), torch.nan, x),
    "infinities": lambda x, sigma: torch.randn_like(x) * torch.inf,
    "1e30": lambda x, sigma: torch.full_like(x, 1e30),
    "1e17": lambda x, sigma: torch.randn_like(x) * 1e17,
    "negated": lambda x, sigma: -x,
    "in place": lambda x, sigma: x.mul_(-3),
}


def check_descent(operator, f, denoiser, method, weight, floor, saturation, **backend_options):
    iterates = []
    options = {"regularizer": HuberTV(weight, 0.02), "floor": floor, "saturation": saturation, "data_range": (0, 1)}
    options |= {"method": method, "denoiser": denoiser, "noise": 0.02, "stop": None} | backend_options
    load_problem = mock.patch.object(SolverLoop, "load_problem", autospec=True, side_effect=SolverLoop.load_problem)
    with load_problem as spy:
        start = pnpfast.solve(f, operator, max_iterations=0, **options).full
    loop = spy.call_args.args[0]
    w = loop.state.w  # negative for saturated pixels, and reduced near highlights
    w = np.ones(f.shape) if w is None else w.view(f.shape).double().cpu().numpy()
    result = pnpfast.solve(
        f, operator, max_iterations=5, callback=lambda preview: iterates.append(preview.full), **options
    )

    def compute_energy(u):
        r = operator.forward(u.astype(float)) - f
        r = np.sqrt(abs(w)) * np.where(w < 0, np.minimum(r, 0), r)
        floor_penalty = 0 if floor is None else 5 * np.sum(np.minimum(u.astype(float) - floor, 0) ** 2)
        return np.nansum(r**2) / 2 + compute_huber_tv(u.astype(float), weight, 0.02) + floor_penalty

    energies = np.array([compute_energy(u) for u in (start, *iterates)])
    assert np.isfinite(iterates).all()
    assert (np.diff(energies) <= 1e-6 * energies[:-1] + 1e-10).all()
    np.testing.assert_allclose(result.energy, energies, rtol=1e-4, atol=1e-9)
    return result


@pytest.mark.parametrize("denoiser_name", FAULTY_DENOISERS)
@given(
    seed=st.integers(0, 1000),
    size=st.tuples(st.integers(1, 20), st.integers(2, 40)),
    kind=st.sampled_from(["separable", "fft", "downsample"]),
    boundary=st.sampled_from(["unknown", "reflect", "wrap"]),
    method=st.sampled_from([Anneal(), Prox(), Conv(alpha=0.5), Prox(gamma=0), Conv(gamma=1000)]),
    weight=st.sampled_from([0, 0.002, 1]),
    floor=st.sampled_from([None, 0.4]),
    saturation=st.sampled_from([None, 0.8]),
    has_holes=st.booleans(),
)
def test_energy_never_increases(
    denoiser_name, seed, size, kind, boundary, method, weight, floor, saturation, has_holes
):
    torch.manual_seed(seed)
    f = np.random.default_rng(seed).random(size)
    f[:, 1::3] *= np.nan if has_holes else 1
    operator = (
        Downsample(2, "bicubic", boundary)
        if kind == "downsample"
        else Blur(make_random_psf(9 if kind == "fft" else 2), boundary)
    )
    check_descent(operator, f, FAULTY_DENOISERS[denoiser_name], method, weight, floor, saturation)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("denoiser_name", ["noise", "NaN", "infinities", "1e30", "negated"])
def test_energy_decreases_on_every_backend(backend_options, denoiser_name):
    result = check_descent(
        Blur(make_random_psf(3)),
        load_photograph(6, 21),
        FAULTY_DENOISERS[denoiser_name],
        Prox(),
        0.002,
        0.4,
        0.8,
        **backend_options,
    )
    assert (np.diff(result.energy) < 0).all()


def test_shortened_steps_are_reported():
    result = pnpfast.deblur(load_photograph(), make_random_psf(), denoiser=FAULTY_DENOISERS["NaN"], method=Anneal(8))
    assert "cut short 8 of 8 proposals" in result.stopped


@pytest.mark.parametrize("task", ["one-pixel PSF", "random PSF", "inpaint", "upscale"])
def test_safeguard_does_not_reduce_psnr(task):
    truth, known = load_photograph(96, 96), np.random.default_rng(0).random((96, 96)) < 0.4
    operator, noise = {
        "one-pixel PSF": (Blur([[1]]), 0.05),
        "random PSF": (Blur(make_random_psf(), "wrap"), 0.01),
        "inpaint": (pnpfast.Mask(known), 0),
        "upscale": (Downsample(3), 0),
    }[task]
    f = add_noise(operator.forward(truth), noise)
    safeguarded, unguarded = (
        compute_psnr(pnpfast.solve(f, operator, noise=noise, safeguard=is_enabled).image, truth)
        for is_enabled in (True, False)
    )
    assert safeguarded > unguarded - 0.05
