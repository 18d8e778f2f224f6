"""The initial guess, made from the data alone. It anchors the first data step."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.layout import Shape
from ..core.linalg import compute_inner_product, divide_or_zero
from ..operators.bound import BoundOperator
from ..operators.user import UserOperator


def _interpolate_pyramid(weighted_sum: Tensor, coverage: Tensor) -> Tensor:
    """weighted_sum / coverage where that is reliable, else the same from a grid half as fine."""
    mean = weighted_sum / coverage.clamp(min=1e-12)
    if max(mean.shape[2:]) == 1:
        return mean
    coarse = _interpolate_pyramid(*(F.avg_pool2d(x, 3, 2, 1, divisor_override=3) for x in (weighted_sum, coverage)))
    enlarged = F.interpolate(coarse, mean.shape[2:], mode="bilinear", align_corners=True)
    return torch.lerp(enlarged, mean, coverage.clamp(max=1))


def fill_holes(f: Tensor, w: Tensor | None) -> Tensor:
    """`f`, with each pixel whose weight `w` is zero interpolated from the nearest measured ones in its plane."""
    if w is None:
        return f
    known = (w != 0).flatten(1, 2).to(f.dtype)
    return _interpolate_pyramid(f.flatten(1, 2) * known, known).view_as(f)


def enlarge_planes(f: Tensor, factor: int) -> Tensor:
    if factor == 1:
        return f
    return F.interpolate(f.flatten(1, 2), scale_factor=factor, mode="bicubic").unflatten(1, f.shape[1:3])


def pad_with_edges(x: Tensor, offset: Shape, size: Shape) -> Tensor:
    """`x` at `offset` in an array whose (Z, H, W) is `size`, with its edges repeated to fill that."""
    margins = [(start, total - length - start) for start, length, total in zip(offset, x.shape[2:], size, strict=True)]
    return F.pad(x, [width for margin in margins[::-1] for width in margin], mode="replicate")


def resize_to_image(f: Tensor, operator: BoundOperator) -> Tensor:
    """The data `f`, laid over the frame of the operator's image."""
    return pad_with_edges(enlarge_planes(f, operator.factor), operator.frame_offset, operator.image_shape[2:])


def compute_backprojection(operator: UserOperator, f: Tensor, w: Tensor | None) -> Tensor:
    """The multiple of Aᵀf that fits f best, interpolated where the data do not depend on the image."""
    image = operator.apply_adjoint(f.nan_to_num(), w)
    data = operator.apply_forward(image)
    weighted_data = data if w is None else w * data
    image *= divide_or_zero(compute_inner_product(image, image), compute_inner_product(data, weighted_data))
    return fill_holes(image, operator.support)


def average_neighbours(f: Tensor) -> Tensor:
    """The mean of each pixel's neighbours, or 0 if negative. Weights made from it ignore that pixel's own noise."""
    total, count = f, 1
    for axis in (axis for axis in (2, 3, 4) if f.shape[axis] > 1):
        length = f.shape[axis]
        padded = torch.cat([total.narrow(axis, 1, 1), total, total.narrow(axis, length - 2, 1)], axis)
        total = padded.narrow(axis, 0, length) + total + padded.narrow(axis, 2, length)
        count *= 3
    return F.relu((total - f) / max(count - 1, 1))
