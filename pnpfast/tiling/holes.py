"""Inpainting of only the neighbourhood of the holes, where the result keeps the known pixels."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import torch
from torch import Tensor

from ..core.layout import Layout, as_tensor
from ..core.memory import HOST, get_capacity
from ..core.regions import Region, get_region_shape
from ..operators import Mask, Operator
from ..solver.options import SolveOptions
from ..solver.result import Result

CONTEXT_WIDTH = 48
"""Known pixels on each side of the holes. The built-in prior sees about as far."""

MAX_AREA_FRACTION = 0.5
"""A neighbourhood that covers more of the image saves too little."""


def keeps_known_pixels(operator: Operator, options: SolveOptions) -> bool:
    return isinstance(operator, Mask) and options.noise is None


def _find_neighbourhood(is_hole: Tensor, axes: str) -> Region:
    """The bounding box of the holes with their context. Without holes, it is a corner of the image."""
    spans = []
    for index, (axis, length) in enumerate(zip(axes, is_hole.shape, strict=True)):
        if axis in "YX":
            positions = is_hole.any([other for other in range(len(axes)) if other != index]).nonzero().flatten()
            first, last = positions[[0, -1]].tolist() if len(positions) else (0, 0)
            spans.append(slice(max(first - CONTEXT_WIDTH, 0), min(last + 1 + CONTEXT_WIDTH, length)))
        else:
            spans.append(slice(0, length))
    return tuple(spans)


def solve_around_holes(
    f: Any, operator: Operator, options: SolveOptions, solve: Callable[[Any, Operator, SolveOptions], Result]
) -> Result:
    """Call `solve` on the holes' neighbourhood, and take the rest of the image from `f`. `operator` is a `Mask`.

    A batch or a stack is solved whole, and so is an image with a saturation level.
    """
    layout = Layout.from_array(f, options.axes, is_volume=False)
    device, value_count = layout.user_device or HOST, prod(layout.shape)
    has_level = not isinstance(options.saturation, str | None)
    if layout.image_count > 1 or has_level or 8 * value_count > get_capacity(device):
        return solve(f, operator, options)
    unmasked, known = operator.split_mask()
    factors = (("the mask", known), ("weights", options.weights))
    weights = [layout.broadcast_to_user(array, name, device) for name, array in factors if array is not None]
    values = as_tensor(f, "the image", device=device).detach()
    is_hole = ~values.isfinite()
    for weight in weights:
        is_hole |= ~((weight > 0) & weight.isfinite())
    region = _find_neighbourhood(is_hole, layout.axes)
    if prod(get_region_shape(region)) > MAX_AREA_FRACTION * value_count:
        del values, is_hole, weights
        return solve(f, operator, options)

    region_weights = torch.stack([weight[region] for weight in weights]).prod(0) if weights else None
    result = solve(layout.to_user_array(values[region]), unmasked, replace(options, weights=region_weights))
    values = values.clone()
    values[region] = torch.as_tensor(result.image)
    image = layout.to_user_array(values)
    return replace(result, image=image, full=image)
