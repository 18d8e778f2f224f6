"""Conversion between the user's arrays and the solver's, which are contiguous (B, C, Z, H, W) tensors."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any] | Tensor
Shape = tuple[int, ...]

SOLVER_AXES = "BCZYX"
TENSOR_AXES = {2: "YX", 3: "CYX", 4: "BCYX", 5: SOLVER_AXES}
MAX_COLOUR_CHANNELS = 4


def as_tensor(array: Any, name: str, dtype: torch.dtype = torch.float32, device: torch.device | None = None) -> Tensor:
    """Convert any real array to a tensor, which may share its memory. Masked entries become NaN.

    `name` identifies the array in the ValueError that is raised if it does not hold real numbers.
    """
    if not isinstance(array, Tensor):
        array = np.asanyarray(array)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
        if isinstance(array, np.ma.MaskedArray):
            array = np.ma.filled(array.astype(float), np.nan)
        float_type = np.float64 if dtype == torch.float64 else np.float32
        transfer_type = np.uint8 if array.dtype == np.uint8 else float_type
        array = torch.from_numpy(np.require(array, transfer_type, ["C", "W", "A"]).reshape(array.shape))
    if array.is_complex():
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array.to(device).to(dtype)


def view_per_image(x: Tensor) -> Tensor:
    """View one value per image as (B, 1, 1, 1, 1), which broadcasts against the solver's arrays."""
    return x.view(-1, 1, 1, 1, 1)


def repeat_rows(x: Tensor, row_count: int) -> Tensor:
    """Repeat each row of `x` consecutively, to `row_count` rows in all."""
    return x.unsqueeze(1).expand(-1, row_count // len(x), *x.shape[1:]).flatten(0, 1)


def permute_axes(array: Any, source_axes: str, target_axes: str) -> Any:
    """Reorder a NumPy array, Dask array or tensor whose axes have the letters `source_axes` to `target_axes`.

    Axes that only the target has get length 1. Axes that only the source has must have length 1, and are dropped.
    """
    added = "".join(axis for axis in target_axes if axis not in source_axes)
    dropped = "".join(axis for axis in source_axes if axis not in target_axes)
    array = array[(..., *[None] * len(added))]
    order = [(source_axes + added).index(axis) for axis in target_axes + dropped]
    array = array.permute(order) if isinstance(array, Tensor) else array.transpose(order)
    return array[(..., *[0] * len(dropped))]


def _infer_tensor_axes(shape: Shape) -> str | None:
    """Return the channels-first axes for `shape`, unless only its last axis is short enough to be colour channels."""
    axes = TENSOR_AXES.get(len(shape))
    if axes and "C" in axes and shape[-1] <= MAX_COLOUR_CHANNELS < (channel_count := shape[axes.index("C")]):
        raise ValueError(
            f"a tensor of shape {shape} is ambiguous: the default axes={axes!r} gives {channel_count} channels and a "
            f"width of {shape[-1]}. Pass axes={axes.replace('C', '') + 'C'!r} for channels last, or axes={axes!r}"
        )
    return axes


def _infer_axes(array: Array) -> str | None:
    if isinstance(array, Tensor):
        return _infer_tensor_axes(tuple(array.shape))
    if array.ndim == 3:
        return "YXC" if array.shape[-1] <= MAX_COLOUR_CHANNELS else "ZYX"
    return "YX" if array.ndim == 2 else None


@dataclass(frozen=True)
class Layout:
    """The axes, sizes and array type of a user's image. Unless `is_volume`, the planes along Z are separate images."""

    axes: str
    sizes: dict[str, int]  # for each of B, C, Z, Y and X
    is_volume: bool
    user_device: torch.device | None  # None for NumPy

    @classmethod
    def from_array(cls, array: Any, axes: str | None, is_volume: bool) -> Self:
        """Describe `array`, whose `axes` are inferred from its shape if None. Raises ValueError if they do not fit."""
        array = array if isinstance(array, Tensor) else np.asanyarray(array)
        shape = tuple(array.shape)
        if not shape:
            raise ValueError(f"the image must be an array of pixels, not {array}")
        axes = axes or _infer_axes(array)
        if axes is None:
            raise ValueError(f"cannot tell the axes of an image of shape {shape}: name them, as in axes='ZCYX'")
        if not (len(axes) == len(set(axes)) == len(shape) and set("YX") <= set(axes) <= set(SOLVER_AXES)):
            raise ValueError(f"axes={axes!r} does not fit shape {shape}: use Y, X and any of B, C and Z, once each")
        if 0 in shape:
            raise ValueError(f"the image is empty: its shape is {shape}")
        if is_volume and "Z" not in axes:
            raise ValueError("a 3-D PSF needs an image with a Z axis: for one PSF per channel, pass a list of them")
        sizes = dict.fromkeys("BCZ", 1) | dict(zip(axes, shape, strict=True))
        return cls(axes, sizes, is_volume, array.device if isinstance(array, Tensor) else None)

    @property
    def shape(self) -> Shape:
        """The shape of the user's array."""
        return tuple(self.sizes[axis] for axis in self.axes)

    @property
    def stack_size(self) -> int:
        """The number of consecutive images of the solver's batch that are planes of one stack."""
        return 1 if self.is_volume else self.sizes["Z"]

    @property
    def image_count(self) -> int:
        """The solver's batch size."""
        return self.sizes["B"] * self.stack_size

    @property
    def is_batched(self) -> bool:
        return "B" in self.axes or ("Z" in self.axes and not self.is_volume)

    @property
    def _intermediate_axes(self) -> str:
        """The order from which a view gives the solver's array: a stack's Z merges with B."""
        return SOLVER_AXES if self.is_volume else "BZCYX"

    def with_channels(self, channel_count: int) -> Self:
        """Set the number of channels. A missing C axis is added before Y in a tensor, and last in a NumPy array."""
        axes = self.axes.replace("Y", "CY") if self.user_device else self.axes + "C"
        return replace(self, axes=self.axes if "C" in self.axes else axes, sizes=self.sizes | {"C": channel_count})

    def to_solver_layout(self, x: Tensor, axes: str | None = None) -> Tensor:
        """Convert `x`, which has the image's axes or the subset `axes` of them, to (B, C, Z, H, W)."""
        x = permute_axes(x, self.axes if axes is None else axes, self._intermediate_axes)
        if self.is_volume:
            return x.expand(self.sizes["B"], -1, -1, -1, -1)
        return x.expand(self.sizes["B"], self.sizes["Z"], -1, -1, -1).flatten(0, 1).unsqueeze(2)

    def to_user_layout(self, x: Tensor) -> Tensor:
        """View the solver's `x` with the user's axes."""
        if not self.is_volume:
            x = x.squeeze(2).unflatten(0, (self.sizes["B"], self.sizes["Z"]))
        return permute_axes(x, self._intermediate_axes, self.axes)

    def to_user_array(self, x: Tensor) -> Array:
        """Convert `x` to the user's array type, on the user's device."""
        x = x.contiguous()
        return x.cpu().numpy() if self.user_device is None else x.to(self.user_device)

    def broadcast_to_solver(self, array: Any, name: str, shape: Shape, device: torch.device) -> Tensor:
        """Broadcast an array that accompanies the image, such as a mask, to the solver's `shape`.

        It may have the image's axes, lack the C axis, have just Y and X, or be a scalar. Otherwise raises ValueError.
        """
        x = as_tensor(array, name, device=device).detach()
        _, channel_count, depth, height, width = shape
        expected = self.sizes | {"C": channel_count, "Y": height, "X": width} | ({"Z": depth} if self.is_volume else {})

        def matches_axis(axis: str, length: int) -> bool:
            return length == expected[axis] or (length == 1 and axis in "BCZ")

        for axes in (self.axes, self.axes.replace("C", ""), "YX", ""):
            if len(axes) == x.ndim and all(map(matches_axis, axes, x.shape)):
                return self.to_solver_layout(x, axes).expand(shape)
        raise ValueError(f"{name} has shape {tuple(x.shape)}, but needs {tuple(expected[axis] for axis in self.axes)}")

    def broadcast_to_user(self, array: Any, name: str, device: torch.device) -> Tensor:
        """Like `broadcast_to_solver`, but the result has the image's own axes and shape."""
        solver_shape = tuple(self.to_solver_layout(torch.empty(()).expand(self.shape)).shape)
        return self.to_user_layout(self.broadcast_to_solver(array, name, solver_shape, device))
