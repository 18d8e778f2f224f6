"""The definitions of the flags. This module imports nothing slow, so that `--help` is fast."""

__lazy_modules__ = ["dask.utils"]

from collections import Counter
from collections.abc import Callable
from math import isfinite
from pathlib import Path
from typing import Any

import click
from dask.utils import parse_bytes

MIN_MEMORY_BYTES = 700_000_000

PSF_MODELS = {
    "gaussian": "SIGMA[,SIGMA,SIGMA]",
    "disk": "RADIUS",
    "motion": "LENGTH,DEGREES",
    "moffat": "FWHM[,BETA]",
    "widefield": "NA,NM[,INDEX,SAMPLE,DEPTH]",
    "confocal": "NA,NM[,INDEX,PINHOLE,SAMPLE,DEPTH]",
    "spinning-disc": "NA,NM[,INDEX,PINHOLE,PITCH,SAMPLE,DEPTH]",
    "light-sheet": "NA,NM,THICKNESS[,INDEX,SAMPLE,DEPTH]",
    "star": "X,Y[,RADIUS]",
    "bead": "X,Y,Z[,RADIUS]",
}
"""The arguments of each model that `--psf` accepts. Brackets enclose the optional ones."""

PSF_MODEL_FORMS = ", ".join(f"{name}:{form}" for name, form in PSF_MODELS.items())


class StrictCommand(click.Command):
    """Rejects a repeated single-valued option, of which click would keep only the last value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Fail with a usage error if an option is repeated; otherwise parse as usual."""
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(occurrences).items():
            takes_one_value = isinstance(parameter, click.Option) and not (parameter.multiple or parameter.is_flag)
            if takes_one_value and count > 1 and not ctx.resilient_parsing:
                ctx.fail(f"{parameter.opts[-1]} is given {count} times, but takes one value")
        return super().parse_args(ctx, args)


class Number(click.ParamType):
    """A finite number, which must be zero or more unless `signed`."""

    name = "number"

    def __init__(self, signed: bool = False) -> None:
        self.signed = signed

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        """Return `value` as a float, or fail with a usage error."""
        number: float = click.FLOAT.convert(value, param, ctx)
        if not isfinite(number) or (number < 0 and not self.signed):
            self.fail(f"it must be finite{'' if self.signed else ', and zero or more'}, not {value}.", param, ctx)
        return number


def _parse_memory(text: str) -> int:
    if (size := parse_bytes(text)) < MIN_MEMORY_BYTES:
        raise ValueError(f"it must be at least 700MB, as in 4GB, not {text}.")
    return size


def _parse_crop(text: str) -> tuple[int, ...]:
    numbers = tuple(int(part) if part.strip().isdecimal() else -1 for part in text.split(","))
    if len(numbers) != 4 or min(numbers) < 0 or min(numbers[2:]) < 1:
        raise ValueError(f"it must be four integers, LEFT,TOP,WIDTH,HEIGHT, not {text}.")
    return numbers


def _parse_voxel(text: str) -> tuple[float, ...]:
    sizes = tuple(map(float, text.split(",")))
    if len(sizes) != 2 or not all(0 < size < 100 for size in sizes):
        raise ValueError(f"it must be the z step and the pixel size in micrometres, as in 0.2,0.065, not {text}.")
    return sizes


def _combine_decorators(*parameters: Callable[..., Any]) -> Callable[..., Any]:
    def decorate(command: Callable[..., int]) -> Callable[..., int]:
        for parameter in reversed(parameters):
            command = parameter(command)
        return command

    return decorate


option = click.option
PATH = click.Path(path_type=Path, readable=False)
PSF_HELP = f"A file, a pattern such as '{{stem}}_psf.png', or one of {PSF_MODEL_FORMS}."
RECENTRE_OPTION = option("--recentre", is_flag=True, help="Move the PSF's centre of mass to its central pixel.")
BOUNDARY_OPTION = option(
    "--boundary",
    type=click.Choice(["unknown", "reflect", "wrap", "mirror", "nearest", "constant"]),
    default="unknown",
    help="The boundary condition.",
)

SOLVER_OPTIONS = _combine_decorators(
    # Each is a field of `RunSettings`.
    option("--noise", type=Number(), help="The noise's standard deviation, in the file's units.  [default: estimated]"),
    option("--photons", is_flag=True, help="Use the Poisson-Gaussian noise model.  [default: on a dark background]"),
    option("--gain", type=Number(), help="Photon noise: the file's units per photon.  [default: estimated]"),
    option("--offset", type=Number(signed=True), help="Photon noise: the value with no light."),
    option("--read-noise", type=Number(), help="Photon noise: the standard deviation with no light."),
    option(
        "--voxel", type=_parse_voxel, metavar="Z,XY", help="The voxel size in micrometres.  [default: from the file]"
    ),
    option("--model-error", type=Number(), help="The error due to an inexact PSF or compression, in the file's units."),
    option("--steps", type=int, help="The number of denoiser calls.  [default: 8; 4 with a recurrent prior]"),
    option("--saturation", type=Number(signed=True), help="The value at which the sensor clips.  [default: detected]"),
    option("--floor", type=Number(signed=True), help="A lower bound on the result."),
    option("--keep-outliers", is_flag=True, help="Fit hot pixels, cosmic rays and padding as data."),
    option("--denoiser", metavar="FILE", help="Weights, hf://owner/repo/file, or none.  [default: built in]"),
    option("--linear", is_flag=True, help="Undo the sRGB curve first, and apply it again afterwards."),
    option("--axes", help="The input's axes, as in ZCYX. Overrides the file's labels."),
    option("--crop", type=_parse_crop, metavar="LEFT,TOP,WIDTH,HEIGHT", help="Restore only this region, as a preview."),
    option(
        "--memory", type=_parse_memory, metavar="SIZE", help="The memory limit, as in 8GB.  [default: 2GB on a CPU]"
    ),
    option("--device", help="A torch device.  [default: every GPU, if there is one]"),
    option("--backend", type=click.Choice(["auto", "triton", "native", "torch"]), default="auto"),
)

BATCH_OPTIONS = _combine_decorators(
    click.argument("inputs", nargs=-1, required=True, type=PATH),
    option(
        "-o", "--output", required=True, metavar="PATH", help="A file for one input, or a directory, as in run.v2/."
    ),
    option("--strength", type=Number(), default=1.0, help="Above 1 is smoother; below 1, sharper and noisier."),
    SOLVER_OPTIONS,
    option(
        "--format",
        "suffix",
        type=click.Choice(
            ["png", "jpg", "webp", "tif", "ome.tif", "fits", "npy", "zarr", "ome.zarr"], case_sensitive=False
        ),
        help="The format of the files in an output directory.  [default: each input's own]",
    ),
    option(
        "--dtype",
        type=click.Choice(["same", "uint8", "uint16", "float32"]),
        help="The sample type of the output.  [default: same for photo formats and RGB integer TIFF, else float32]",
    ),
    option("--report", type=click.Path(path_type=Path, dir_okay=False), help="Write each input's metrics as JSON."),
    option("--plot", is_flag=True, help="Plot the input, result, residual and energy in OUTPUT.plot.png."),
    option("--scheduler", metavar="ADDRESS", help="Solve on this dask.distributed cluster."),
)
