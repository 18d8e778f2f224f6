"""Comparisons with scikit-image's Richardson-Lucy and Wiener deconvolution."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from skimage import restoration
from torch import Tensor

import pnpfast

from ..common import specimens
from ..common.report import Rows
from ..common.synthetic import NOISE, SHAKE_PSF, simulate_shake
from ..common.timing import Workload
from . import dpir
from .comparison import compare_methods, create_entries
from .inputs import Inputs, describe_channels


def _restore_planes(restore: Callable[..., NDArray], f: Tensor, **options: Any) -> NDArray:
    psf = SHAKE_PSF.astype(np.float32)
    return np.stack([restore(plane, psf, **options) for plane in f.flatten(0, 1).numpy()])


def _run_richardson_lucy(f: NDArray, psf: NDArray, iteration_count: int) -> NDArray:
    """`f` is padded by the PSF's width, because the borders ring otherwise."""
    margin = len(psf)
    padded = np.pad(f.clip(1e-4), margin, "wrap")
    return restoration.richardson_lucy(padded, psf, iteration_count)[margin:-margin, margin:-margin]


def _run_anneal(f: Tensor | NDArray, psf: NDArray, step_count: int, **options: Any) -> object:
    return pnpfast.deblur(f, psf, method=pnpfast.Anneal(step_count), **options).image


def compare_single_step(inputs: Inputs) -> Rows:
    """One step against 30 iterations of Richardson-Lucy, on a 25² shake. Both use wrapped borders."""
    for side, channel_count in product((256, 1024), (1, 3)):
        truth = inputs.create_mosaic(1, channel_count, side, side)
        f = simulate_shake(truth)
        workloads: dict[str, Workload] = {
            "pnpfast, 1 step": partial(_run_anneal, f, SHAKE_PSF, 1, boundary="wrap"),
            "Richardson-Lucy": partial(_restore_planes, _run_richardson_lucy, f, iteration_count=30),
        }
        yield from compare_methods(f"{side}² {describe_channels(channel_count)}", create_entries(workloads, truth))


def measure_quality_curve(inputs: Inputs) -> Rows:
    """Quality against time. All methods use wrapped borders, and DPIR is also given the noise level."""
    truth = inputs.create_mosaic(1, 3, 512, 512)
    noise = 3 * NOISE
    f = simulate_shake(truth, noise=noise)
    physics = dpir.create_blur_physics(SHAKE_PSF, f)
    workloads: dict[str, Workload] = {}
    for step_count in (8, 4, 2, 1):
        workloads[f"pnpfast: {step_count}"] = partial(_run_anneal, f, SHAKE_PSF, step_count, boundary="wrap")
    for count in (5, 10, 30):
        workloads[f"Richardson-Lucy: {count}"] = partial(
            _restore_planes, _run_richardson_lucy, f, iteration_count=count
        )
    for balance in (0.02, 0.06, 0.2):
        workloads[f"Wiener: {balance}"] = partial(_restore_planes, restoration.wiener, f, balance=balance)
    ffdnet = dpir.wrap_network(inputs.load_denoiser("ffdnet_color"))
    workloads["DPIR, FFDNet: 8"] = partial(dpir.run_dpir, f, physics, ffdnet, noise)
    entries = create_entries(workloads, truth)
    entries["DPIR, DRUNet: 1 of 8 steps timed"] = dpir.create_drunet_entry(f, physics, call_count=1)
    return compare_methods(f"512² colour, noise {noise:g}", entries, round_count=3)


def compare_volume(inputs: Inputs) -> Rows:
    """A widefield stack of nuclei with photon noise. Richardson-Lucy is given the background, but not the borders."""
    psf = pnpfast.psf.widefield(1.2, 520, (0.2, 0.09), 1.33, planes=23)
    rng = np.random.default_rng(1)
    specimen = specimens.simulate_specimen(rng, specimens.draw_nuclei(rng, (40, 96, 96)), psf, photons=250, sky=2)
    peak = specimen.truth.max() - specimen.background
    truth, f = (((x - specimen.background) / peak).astype(np.float32) for x in (specimen.truth, specimen.f))
    workloads = {f"pnpfast, {count} steps": partial(_run_anneal, f, psf, count) for count in (8, 2)}
    richardson_lucy = partial(restoration.richardson_lucy, f.clip(0), psf.astype(np.float32))
    workloads |= {f"Richardson-Lucy, {count}": partial(richardson_lucy, count) for count in (10, 30)}
    return compare_methods("40×96×96", create_entries(workloads, torch.tensor(truth)[None]), round_count=2)
