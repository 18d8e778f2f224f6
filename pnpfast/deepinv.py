"""pnpfast as a deepinv reconstructor. This module needs deepinv, which nothing else imports."""

from collections.abc import Sequence
from typing import Any

import deepinv
import numpy as np
import torch
from torch import Tensor

from .core.layout import TENSOR_AXES
from .operators import Filter, Mask
from .solver.api import solve

BOUNDARIES = {
    "valid": "unknown",
    "circular": "wrap",
    "reflect": "mirror",
    "replicate": "nearest",
    "constant": "constant",
    "zeros": "constant",
}

MAX_NOISE_RATIO = 10
"""Whitening amplifies one part of stacked physics by at most this factor, which bounds the condition number."""

type Measurement = Tensor | deepinv.utils.TensorList


def _list_parts(y: Measurement) -> list[Tensor]:
    return [y] if isinstance(y, Tensor) else list(y)


def _to_real(x: Tensor) -> Tensor:
    """Stack the real and imaginary parts of a complex tensor along the channel axis."""
    return torch.cat([x.real, x.imag], 1) if x.is_complex() else x


def _from_real(x: Tensor, dtype: torch.dtype) -> Tensor:
    """The inverse of `_to_real`, for a tensor of type `dtype`."""
    x = x.to(dtype.to_real())
    return torch.complex(*x.chunk(2, 1)) if dtype.is_complex else x


class _PhysicsOperator:
    """Any linear physics as a user's operator, which maps real tensors to real tensors of the same rank.

    A measurement of another rank than the image's, or a `TensorList`, is flattened to one row per image.
    """

    def __init__(self, physics: deepinv.physics.LinearPhysics, y: Measurement) -> None:
        image = physics.A_adjoint(y)
        if image.ndim not in (4, 5):
            raise ValueError(f"A_adjoint returns shape {tuple(image.shape)}; expected (B, C, H, W) or (B, C, Z, H, W)")
        self._physics, self._parts, self._is_list = physics, _list_parts(y), not isinstance(y, Tensor)
        self._is_flattened = self._is_list or y.ndim != image.ndim
        self._part_shapes = [_to_real(part).shape for part in self._parts]
        self.image_dtype, self.volume = image.dtype, image.ndim == 5
        self.part_gains: Sequence[Tensor | float] = [1.0] * len(self._parts)  # each a number or (B, 1)

    def pack_measurement(self, y: Measurement) -> Tensor:
        """Convert a measurement to the solver's data."""
        if not self._is_flattened:
            return _to_real(y)
        rows = [_to_real(part).flatten(1) * gain for part, gain in zip(_list_parts(y), self.part_gains, strict=True)]
        return torch.cat(rows, 1).unflatten(1, (1, 1, 1, -1) if self.volume else (1, 1, -1))

    def forward(self, u: Tensor) -> Tensor:
        return self.pack_measurement(self._physics.A(_from_real(u, self.image_dtype)))

    def adjoint(self, r: Tensor) -> Tensor:
        rows = r.flatten(1).split([shape[1:].numel() for shape in self._part_shapes], 1)
        parts = [
            _from_real((row * gain).reshape(shape), part.dtype)
            for row, gain, shape, part in zip(rows, self.part_gains, self._part_shapes, self._parts, strict=True)
        ]
        return _to_real(self._physics.A_adjoint(deepinv.utils.TensorList(parts) if self._is_list else parts[0]))


def _read_noise_level(physics: deepinv.physics.Physics, y: Measurement) -> Tensor | None:
    """The standard deviation of each real component of `y`, (B,), or None if the noise is not Gaussian."""
    if type(physics.noise_model) is not deepinv.physics.GaussianNoise:
        return None
    part = _list_parts(y)[0]
    sigma = physics.noise_model.sigma.to(part.device).flatten().expand(len(part))
    return sigma / 2**0.5 if part.is_complex() else sigma


def _whiten_stack(operator: _PhysicsOperator, physics: deepinv.physics.StackedPhysics, y: Measurement) -> Tensor | None:
    """Set `operator.part_gains` so that all parts have one noise level, and return it: (B,), or None if unknown."""
    levels = []
    for part_physics, part in zip(physics.physics_list, _list_parts(y), strict=True):
        if type(part_physics.noise_model) is deepinv.physics.ZeroNoise:
            levels.append(torch.zeros(len(part), device=part.device))
        elif (level := _read_noise_level(part_physics, part)) is not None:
            levels.append(level)
        else:
            return None
    largest_level = torch.stack(levels).amax(0)
    ratios = [(largest_level / level).nan_to_num(1).clamp(max=MAX_NOISE_RATIO) for level in levels]
    operator.part_gains = [ratio[:, None] for ratio in ratios]
    return largest_level


def _get_image_size(physics: deepinv.physics.Downsampling, y: Tensor) -> tuple[int, ...]:
    return tuple(physics.imsize[1:]) if physics.imsize else tuple(physics.factor * n for n in y.shape[2:])


def _convert_filter(physics: Any, y: Tensor) -> tuple[Filter, Tensor] | None:
    """The same map with kernels that sum to 1, and their sums."""
    factor, boundary = getattr(physics, "factor", 1), BOUNDARIES[getattr(physics, "padding", "circular").lower()]
    taps = y.new_ones(1, 1, 1, 1) if physics.filter is None else physics.filter.detach()
    sums = taps.sum(tuple(range(2, taps.ndim)), keepdim=True)
    if (sums <= 1e-6 * taps.abs().sum()).any():
        return None
    if factor > 1 and boundary != "unknown" and _get_image_size(physics, y) != tuple(factor * n for n in y.shape[2:]):
        return None
    # deepinv samples at the first fine pixel of each coarse one; zeros move the kernel's centre to where we sample.
    kernel = np.pad((taps / sums).double().cpu().numpy(), [(0, 0)] * (taps.ndim - 2) + [(factor - 1, 0)] * 2)
    return Filter(kernel, factor, boundary), sums


def convert_physics(y: Measurement, physics: deepinv.physics.Physics) -> tuple[Any, Tensor | float]:
    """An operator A and a gain such that physics.A(x) = gain · A x."""
    physics_types = deepinv.physics
    if not isinstance(physics, physics_types.LinearPhysics):
        raise ValueError(f"pnpfast needs linear physics, which {type(physics).__name__} is not")
    if isinstance(y, Tensor) and not y.is_complex():
        if type(physics) in (physics_types.Blur, physics_types.BlurFFT, physics_types.Downsampling) and (
            converted := _convert_filter(physics, y)
        ):
            return converted
        if (
            type(physics) in (physics_types.Inpainting, physics_types.Demosaicing)
            and ((physics.mask == 0) | (physics.mask == 1)).all()
        ):
            return Mask(physics.mask.expand_as(y)), 1.0
    return _PhysicsOperator(physics, y), 1.0


class Reconstructor(deepinv.models.Reconstructor):
    """`model(y, physics)`, with the keywords of `solve`. The noise is by default that of the physics, if Gaussian."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.options = options

    @torch.no_grad()
    def forward(self, y: Measurement, physics: deepinv.physics.Physics, **parameters: Any) -> Tensor:
        if parameters:
            physics.update(**parameters)
        operator, gain = convert_physics(y, physics)
        options: dict[str, Any] = {"saturation": None} | self.options
        if "noise" not in options:
            is_stack = isinstance(physics, deepinv.physics.StackedPhysics)
            options["noise"] = _whiten_stack(operator, physics, y) if is_stack else _read_noise_level(physics, y)
        data = operator.pack_measurement(y) if isinstance(operator, _PhysicsOperator) else y / gain
        if isinstance(options["noise"], Tensor | float | int) and isinstance(gain, Tensor):
            options["noise"] = torch.as_tensor(options["noise"]).to(data).flatten() / gain.flatten(1).mean(1)
        options.setdefault("axes", TENSOR_AXES.get(data.ndim))  # deepinv is channels-first for any shape
        x = torch.as_tensor(solve(data, operator, **options).full)
        if isinstance(operator, _PhysicsOperator):
            return _from_real(x, operator.image_dtype)
        x = x.to(y.dtype)
        if type(physics) is deepinv.physics.Downsampling:  # a valid one ends short of our last coarse pixel
            height, width = _get_image_size(physics, y)
            return x[..., :height, :width]
        return x
