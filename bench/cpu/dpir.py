"""Comparisons with deepinv's DPIR."""

from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import deepinv
import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save_file
from torch import Tensor

import pnpfast
from pnpfast import Blur, Downsample, Mask
from pnpfast.denoisers import Denoiser
from pnpfast.operators import BOUNDARIES

from ..common.baselines import DPIR_STEPS
from ..common.report import Rows
from ..common.synthetic import (
    NOISE,
    SHAKE_PSF,
    create_gaussian_psf,
    create_shake_psf,
    simulate_measurement,
    simulate_shake,
)
from .comparison import Entry, compare_methods
from .inputs import Inputs, describe_channels

TIMED_CALLS_BY_SHAPE = {
    (1, 3, 64, 64): DPIR_STEPS,
    (1, 3, 256, 256): DPIR_STEPS,
    (1, 1, 256, 256): 2,
    (1, 3, 251, 257): 1,
    (1, 3, 64, 2039): 1,
    (16, 3, 64, 64): 1,
    (256, 1, 32, 32): 1,
    (1, 3, 1024, 1024): 1,
}
"""The (B, C, H, W) of each fixed case of `compare_sizes`, and how many of DPIR's steps are timed."""


@cache
def _create_drunet(channel_count: int, is_tuned: bool) -> torch.nn.Module:
    network = deepinv.models.DRUNet(channel_count, channel_count, pretrained=None).eval()
    return network.to(memory_format=torch.channels_last).requires_grad_(False) if is_tuned else network


def create_blur_physics(psf: NDArray, f: Tensor) -> Any:
    """Its borders wrap, which gives deepinv its fastest data step."""
    return deepinv.physics.BlurFFT(f.shape[1:], f.new_tensor(psf)[None, None])


def wrap_network(denoiser: Denoiser) -> Any:
    """Return a deepinv denoiser that runs the weights of `denoiser` in plain torch."""
    module = deepinv.models.Denoiser()
    module.forward = lambda x, sigma: denoiser.network(x, sigma.view(1, 1, 1, 1).expand(len(x), 1, 1, 1))
    return module


def run_dpir(f: Tensor, physics: Any, denoiser: Any, noise: float = NOISE, call_count: int = DPIR_STEPS) -> Tensor:
    model = deepinv.optim.DPIR(noise, denoiser).eval()
    model.fixed_point.max_iter = call_count
    calls: list[None] = []
    with denoiser.register_forward_hook(lambda *_: calls.append(None)):
        u = model(f, physics)
    assert len(calls) == call_count, f"DPIR called its denoiser {len(calls)} times; expected {call_count}"
    return u


def create_drunet_entry(f: Tensor, physics: Any, is_tuned: bool = False, call_count: int = DPIR_STEPS) -> Entry:
    """`is_tuned` selects channels-last, inference mode, and bfloat16 if the CPU supports it."""
    network = _create_drunet(f.shape[1], is_tuned)
    if is_tuned and torch.cpu._is_avx512_bf16_supported():
        network = deepcopy(network).bfloat16()
        network.get_submodule("m_head").register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16())
        network.get_submodule("m_tail").register_forward_hook(lambda _, inputs, output: output.float())

    @torch.inference_mode(is_tuned)
    def solve() -> Tensor:
        return run_dpir(f, physics, network, call_count=call_count)

    return Entry(solve, timed_fraction=call_count / DPIR_STEPS)


def _create_baseline_entries(f: Tensor, physics: Any, call_count: int) -> dict[str, Entry]:
    suffix = f", {call_count} of {DPIR_STEPS} steps timed" if call_count < DPIR_STEPS else ""
    return {
        f"DPIR{suffix}": create_drunet_entry(f, physics, is_tuned=False, call_count=call_count),
        f"DPIR tuned{suffix}": create_drunet_entry(f, physics, is_tuned=True, call_count=call_count),
    }


def _create_task_entry(
    truth: Tensor | None, task: Callable[..., pnpfast.Result], *arguments: Any, **options: Any
) -> Entry:
    return Entry(lambda: task(*arguments, **options).image, truth)


def _create_deblur_entry(truth: Tensor, psf: NDArray, true_boundary: str = "wrap", **options: Any) -> Entry:
    f = simulate_measurement(truth, Blur(psf, true_boundary))
    return _create_task_entry(truth, pnpfast.deblur, f, psf, **options)


def _compare_deblurring(inputs: Inputs, shape: tuple[int, ...], psf: NDArray, call_count: int) -> Rows:
    image_count, channel_count, height, width = shape
    truth = inputs.create_mosaic(*shape)
    f = simulate_measurement(truth, Blur(psf, "wrap"))
    prefix = f"{image_count} × " if image_count > 1 else ""
    case = f"{prefix}{height}×{width} {describe_channels(channel_count)}, {len(psf)}² shake"
    entries = {"pnpfast": _create_task_entry(truth, pnpfast.deblur, f, psf)}
    return compare_methods(case, entries | _create_baseline_entries(f, create_blur_physics(psf, f), call_count))


def compare_sizes(inputs: Inputs) -> Rows:
    """The default deblur against DPIR with DRUNet. The last two cases are drawn at random for each run."""
    for shape, call_count in TIMED_CALLS_BY_SHAPE.items():
        yield from _compare_deblurring(inputs, shape, SHAKE_PSF, call_count)
    for channel_count in (1, 3):
        height, width, radius = inputs.rng.integers((256, 256, 1), (450, 450, 30)).tolist()
        psf = create_shake_psf(2 * radius + 1, inputs.rng)
        yield from _compare_deblurring(inputs, (1, channel_count, height, width), psf, call_count=1)


def compare_large_image(inputs: Inputs) -> Rows:
    """The default deblur against DPIR with DRUNet at 2048²."""
    return _compare_deblurring(inputs, (1, 3, 2048, 2048), SHAKE_PSF, call_count=1)


def _compare_psfs(truth: Tensor) -> Rows:
    f = simulate_shake(truth)
    psfs = {
        "3² box": np.ones((3, 3)),
        "9² Gaussian": pnpfast.psf.gaussian(1),
        "25² shake": SHAKE_PSF,
        "101² Gaussian": create_gaussian_psf(12, radius=50),
        "101² shake": create_shake_psf(101),
    }
    entries = _create_baseline_entries(f, create_blur_physics(SHAKE_PSF, f), call_count=2)
    entries |= {name: _create_deblur_entry(truth, psf) for name, psf in psfs.items()}
    for boundary in BOUNDARIES[1:]:
        entries[f"25² shake, {boundary}"] = _create_deblur_entry(truth, SHAKE_PSF, boundary, boundary=boundary)
    entries["9² Gaussian, reflect"] = _create_deblur_entry(truth, psfs["9² Gaussian"], "reflect", boundary="reflect")
    entries["25² shake, saturated"] = _create_task_entry(truth, pnpfast.deblur, f.clamp(max=0.9), SHAKE_PSF)
    return compare_methods("deblur", entries, round_count=2)


def compare_operators(inputs: Inputs) -> Rows:
    """Other PSFs, borders and tasks, with a 384² colour result. DPIR's time does not depend on the PSF."""
    truth = inputs.create_mosaic(1, 3, 384, 384)

    def compare_task(case: str, entry: Entry, f: Tensor, physics: Any) -> Rows:
        entries = {"pnpfast": entry, **_create_baseline_entries(f, physics, call_count=1)}
        return compare_methods(case, entries, round_count=2)

    yield from _compare_psfs(truth)
    for factor in (2, 4):
        f = simulate_measurement(truth, Downsample(factor, "bicubic", "wrap"))
        entry = _create_task_entry(truth, pnpfast.upscale, f, factor, kernel="bicubic")
        physics = deepinv.physics.Downsampling(truth.shape[1:], "bicubic", factor)
        yield from compare_task(f"upscale {factor}×", entry, f, physics)
    known = torch.tensor(inputs.rng.random(truth.shape[2:]) < 0.5)
    f = simulate_measurement(truth, Mask(known))
    physics = deepinv.physics.Inpainting(truth.shape[1:], known.expand_as(truth))
    yield from compare_task("inpaint half", _create_task_entry(truth, pnpfast.inpaint, f, known), f, physics)


def _load_random_drunet() -> Denoiser:
    with TemporaryDirectory() as directory:
        path = Path(directory, "drunet.safetensors")
        save_file(_create_drunet(3, False).state_dict(), path)
        return pnpfast.load_denoiser(path)


def compare_equal_weights(inputs: Inputs) -> Rows:
    """The same weights on both sides, in eight calls, with wrapped borders and the noise given."""
    deblur = partial(pnpfast.deblur, method=pnpfast.Anneal(DPIR_STEPS), boundary="wrap", noise=NOISE, data_range=(0, 1))
    for name, image_count, channel_count in (("ffdnet_color", 4, 3), ("fdncnn_gray", 2, 1)):
        truth = inputs.create_mosaic(image_count, channel_count, 256, 256)
        f = simulate_shake(truth)
        denoiser = inputs.load_denoiser(name)
        entries = {
            "pnpfast": _create_task_entry(truth, deblur, f, SHAKE_PSF, denoiser=denoiser),
            "DPIR": Entry(partial(run_dpir, f, create_blur_physics(SHAKE_PSF, f), wrap_network(denoiser)), truth),
        }
        yield from compare_methods(f"{name}, {image_count} × 256²", entries, round_count=2)
    f = simulate_shake(inputs.create_mosaic(1, 3, 256, 256))
    entries = {
        "pnpfast": _create_task_entry(None, deblur, f, SHAKE_PSF, denoiser=_load_random_drunet()),
        "DPIR": create_drunet_entry(f, create_blur_physics(SHAKE_PSF, f)),
    }
    yield from compare_methods("DRUNet, random, 1 × 256²", entries, round_count=2)
