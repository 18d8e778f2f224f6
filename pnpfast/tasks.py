"""The three common tasks. Unlike `solve`, they cut a large image into tiles, and take Dask arrays."""

__lazy_modules__ = ["pnpfast.blind.estimator", "pnpfast.tiling.lazy"]

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from .blind.estimator import estimate_psf
from .core.layout import Array, Layout
from .core.memory import HOST
from .core.validation import validate_number
from .operators import Blur, Downsample, Mask, Operator, VaryingBlur
from .solver.api import run_solve
from .solver.options import SolveKeywords, SolveOptions
from .solver.result import Result
from .tiling.eager import solve_within_budget
from .tiling.holes import keeps_known_pixels, solve_around_holes
from .tiling.known_pixels import copy_known_pixels

# Python 3.12 imports eagerly, and a GPU host may lack Dask: only a Dask array needs it.
with suppress(ModuleNotFoundError):
    from .tiling.lazy import solve_lazily


def _restore_known_pixels(result: Result, image: Any, known: Any, options: SolveOptions) -> Result:
    """Copy the `known` pixels of `image` into `result.image`, and into `result.full`, which shares its memory."""
    layout = Layout.from_array(image, options.axes, is_volume=False)
    weights = [
        layout.broadcast_to_user(array, name, layout.user_device or HOST)
        for name, array in (("the mask", known), ("weights", options.weights))
        if array is not None
    ]
    copy_known_pixels(result.image, image, weights, options.saturation)
    return result


def _run_task(image: Any, operator: Operator, memory: float | None, options: SolveOptions) -> Result:
    known = operator.known if isinstance(operator, Mask) and keeps_known_pixels(operator, options) else None
    is_lazy = hasattr(image, "dask")
    memory = None if memory is None else validate_number("memory", memory, exclusive=True)
    whole_image_keywords = [name for name in ("start", "callback") if getattr(options, name) is not None]
    if whole_image_keywords and (is_lazy or memory):
        raise ValueError(
            f"{whole_image_keywords[0]} needs the image solved whole: pass neither memory nor a Dask array"
        )
    if is_lazy:
        return solve_lazily(image, operator, options, memory, keep_known=known is not None)

    def finish_result(result: Result) -> Result:
        return result if known is None else _restore_known_pixels(result, image, known, options)

    if (callback := options.callback) is not None:
        options = replace(options, callback=lambda preview: callback(finish_result(preview)))
    if whole_image_keywords:
        return finish_result(run_solve(image, operator, options))
    solve = partial(solve_within_budget, budget=memory)
    if known is None:
        return solve(image, operator, options)
    return finish_result(solve_around_holes(image, operator, options, solve))


def deblur(
    image: Array,
    psf: Any = None,
    *,
    boundary: str = "unknown",
    memory: float | None = None,
    **options: Unpack[SolveKeywords],
) -> Result:
    """Undo a convolution with a point spread function (PSF), which is given or estimated.

    Args:
        image: A NumPy array (H, W), (H, W, C ≤ 4) or (Z, H, W); a tensor (H, W), (C, H, W), (B, C, H, W) or
            (B, C, Z, H, W); or a Dask array. Any real dtype and units work. NaN marks an unmeasured pixel.
        psf: A 2-D or 3-D array centred at `shape // 2`, a list with one per channel, or a `VaryingBlur`. By default
            `estimate_psf` finds it. If that finds no blur, the image is returned unchanged, unless `noise` is given.
        boundary: "unknown" lets the scene continue past the frame. `Blur` lists the others.
        memory: The most bytes to work in. By default half of the device's memory.
        **options: The keywords of `solve`, such as `noise`, `method` and `device`.

    Returns:
        A `Result`, whose `image` is float32, in the input's units and layout.

    Raises:
        ValueError: If an argument is invalid, or even the smallest tiles exceed `memory`.

    Example:
        >>> pnpfast.deblur(np.eye(32), pnpfast.psf.gaussian(1.5)).image.shape
        (32, 32)
    """
    solve_options = SolveOptions(**options)
    if psf is None:
        psf = estimate_psf(image, axes=solve_options.axes, device=solve_options.device)
        if not isinstance(psf, VaryingBlur) and psf.size == 1:
            return replace(inpaint(image, True, memory=memory, **options), psf=psf)
    operator = VaryingBlur(psf.psfs, boundary) if isinstance(psf, VaryingBlur) else Blur(psf, boundary)
    return replace(_run_task(image, operator, memory, solve_options), psf=psf)


def upscale(
    image: Array,
    factor: int,
    *,
    kernel: Any = "area",
    boundary: str = "unknown",
    memory: float | None = None,
    **options: Unpack[SolveKeywords],
) -> Result:
    """Enlarge an image by a whole factor.

    Args:
        image: As for `deblur`.
        factor: How many times wider the result is, from 1 to 64.
        kernel: How the image was shrunk: "area", "bicubic" or a 2-D array.
        boundary: As for `deblur`.
        memory: The most bytes to work in. By default half of the device's memory.
        **options: The keywords of `solve`.

    Returns:
        A `Result`, whose `image` is float32, in the input's units and layout.

    Raises:
        ValueError: If an argument is invalid, or even the smallest tiles exceed `memory`.

    Example:
        >>> pnpfast.upscale(np.eye(16), 2).image.shape
        (32, 32)
    """
    return _run_task(image, Downsample(factor, kernel, boundary), memory, SolveOptions(**options))


def inpaint(image: Array, known: Any, *, memory: float | None = None, **options: Unpack[SolveKeywords]) -> Result:
    """Fill in missing pixels. The known ones are returned unchanged, unless `noise` is given.

    Args:
        image: As for `deblur`.
        known: True for the pixels to keep. It has the image's axes, or lacks the channel axis, or is (H, W).
        memory: The most bytes to work in. By default half of the device's memory.
        **options: The keywords of `solve`.

    Returns:
        A `Result`, whose `image` is float32, in the input's units and layout.

    Raises:
        ValueError: If an argument is invalid, or no pixel is known.

    Example:
        >>> float(pnpfast.inpaint(np.ones((16, 16)), np.eye(16) == 0).image[0, 1])
        1.0
    """
    return _run_task(image, Mask(known), memory, SolveOptions(**options))
