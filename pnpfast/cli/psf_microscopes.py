"""The microscope models of `--psf`, with parameters from the flag or from the image's metadata."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from .. import io, psf
from .options import PSF_MODELS

MICROSCOPE_MODELS: dict[str, Callable[..., NDArray]] = {
    "widefield": psf.widefield,
    "confocal": psf.confocal,
    "spinning-disc": psf.spinning_disc,
    "light-sheet": psf.light_sheet,
}

METADATA_MODELS = ("widefield", "confocal", "spinning-disc")
"""The models that may be named without arguments."""

_PINHOLE_MODELS = ("confocal", "spinning-disc")
_MODELS_WITH_HAZE = ("widefield", "spinning-disc")
_KEYWORDS = {"NA": "aperture", "NM": "wavelength", "SAMPLE": "sample_index"}
"""The keyword of each placeholder in `PSF_MODELS`, where that is not its name in lower case."""


def _name_arguments(model: str, arguments: list[float]) -> dict[str, Any]:
    placeholders = PSF_MODELS[model].replace("[", "").replace("]", "").split(",")
    return {_KEYWORDS.get(name, name.lower()): value for name, value in zip(placeholders, arguments, strict=False)}


def _read_channel_keywords(model: str, image: io.ImageData) -> list[dict[str, Any]]:
    """Return the model's keywords for each channel, from the metadata. Raise ValueError if any are missing."""
    optics = image.optics
    wavelengths = optics.emission_wavelengths
    is_stated = {
        "numerical aperture": optics.aperture,
        "immersion medium": optics.immersion_index,
        "emission wavelength of each channel": len(wavelengths) == image.get_length("C") and all(wavelengths),
    }
    if missing := [name for name, value in is_stated.items() if not value]:
        raise ValueError(f"the file does not state its {' or '.join(missing)}: pass --psf {model}:{PSF_MODELS[model]}")
    shared = {"aperture": optics.aperture, "index": optics.immersion_index}
    return [
        shared | {"wavelength": emission} | ({"excitation": excitation} if model in _PINHOLE_MODELS else {})
        for emission, excitation in zip(wavelengths, optics.excitation_wavelengths, strict=True)
    ]


def _describe_metadata(model: str, image: io.ImageData) -> str:
    optics = image.optics
    wavelengths = ", ".join(f"{wavelength:g}" for wavelength in optics.emission_wavelengths)
    assumption = ", with a pinhole of 1 Airy unit assumed" if model in _PINHOLE_MODELS else ""
    return (
        f"the PSF is for the file's aperture of {optics.aperture:g}, immersion index of {optics.immersion_index:g} "
        f"and emission at {wavelengths} nm{assumption}"
    )


def compute_microscope_psfs(
    model: str, arguments: list[float], image: io.ImageData, voxel: tuple[float, ...] | None
) -> tuple[list[NDArray], list[str]]:
    """Return one PSF for the `arguments` of `model` or, without any, one per channel of `image`; and notes."""
    channels = [_name_arguments(model, arguments)] if arguments else _read_channel_keywords(model, image)
    voxel = voxel or image.get_voxel_size()
    if not voxel:
        raise ValueError("the file does not state its voxel size: pass --voxel Z,XY in micrometres")
    extent = {"planes": image.get_length("Z")} if model in _MODELS_WITH_HAZE else {}
    kernels = [MICROSCOPE_MODELS[model](spacing=voxel, **keywords, **extent) for keywords in channels]
    return kernels, [] if arguments else [_describe_metadata(model, image)]
