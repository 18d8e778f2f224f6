"""Applies a 2-D denoiser to the solver's (B, C, Z, H, W) arrays, and owns a recurrent prior's states."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..core.layout import repeat_rows
from ..denoisers import Denoiser

Denoise = Callable[[Tensor, Tensor], Tensor]

MIN_CROSS_SECTION_DEPTH = 8
"""A volume with at least this many planes is also denoised across them."""

NETWORK_STRIDE = 8
"""Of the built-in network's coarsest level."""


def _take_indices(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    x = x.index_select(3, rows)
    return x.gather(4, columns.expand(*x.shape[:4], -1))


class PlaneDenoiser:
    """Wraps `denoiser`, which is None for a method that uses none, for images with `depth` planes."""

    def __init__(self, denoiser: Denoise | None, depth: int) -> None:
        self._denoiser, self._depth = denoiser, depth
        self._states: dict[object, Tensor] = {}
        self.remaining_steps = 0  # selects the axis along which a volume is sliced

    def reset_states(self) -> None:
        """Zero the recurrent states in place, so that a captured graph still refers to them."""
        for state in self._states.values():
            state.zero_()

    def __call__(self, x: Tensor, sigma: Tensor) -> Tensor:
        """Denoise each plane at the level `sigma` (B,). A deep volume is sliced along another axis at each step."""
        assert self._denoiser is not None
        axis = 2 + self.remaining_steps % 3 if self._depth >= MIN_CROSS_SECTION_DEPTH else 2
        planes = x.movedim(axis, 1).flatten(0, 1)
        result = self._denoiser(planes, repeat_rows(sigma, len(planes)).clone())
        if not isinstance(result, Tensor) or result.shape != planes.shape:
            found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise ValueError(
                f"the denoiser must return a tensor of its input's shape {tuple(planes.shape)}, not {found}"
            )
        return result.to(x).unflatten(0, (len(x), -1)).movedim(1, axis)

    def denoise_flipped(self, x: Tensor, sigma: Tensor, flips: Tensor) -> Tensor:
        """Denoise with y and x flipped where `flips` (2,) is 1, so that a network's errors differ between steps.

        The same kernels run for any `flips`. A plane is first padded to the network's stride, which therefore falls
        alike in a tile and in the whole image.
        """
        stride = NETWORK_STRIDE if x.shape[2] == 1 else 1
        padding_indices, cropping_indices = [], []
        for length, is_flipped in zip(x.shape[3:], flips > 0, strict=True):
            indices = torch.arange(length + -length % stride, device=x.device)
            indices = torch.where(is_flipped, indices.flip(0), indices)
            padding_indices.append(indices.clamp(max=length - 1))
            cropping_indices.append(indices[:length])
        return _take_indices(self(_take_indices(x, *padding_indices), sigma), *cropping_indices)

    def refine(self, state_key: object, conditioning: Tensor, x: Tensor, correction: Tensor) -> Tensor:
        """One call of a recurrent prior on images with Z = 1. Reads and updates the state named by `state_key`."""
        assert isinstance(self._denoiser, Denoiser)
        x, correction = x.squeeze(2), correction.squeeze(2)
        if state_key not in self._states:
            self._states[state_key] = self._denoiser.create_state(x)
        return self._denoiser.refine(x, correction, conditioning, self._states[state_key]).unsqueeze(2)
