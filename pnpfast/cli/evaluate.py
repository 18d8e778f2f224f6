"""The command `pnpfast evaluate`: its flags and their validation. This module imports nothing slow."""

__lazy_modules__ = ["pnpfast.cli.evaluation_job"]

from math import isfinite
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from .evaluation_job import run_evaluation
from .evaluation_settings import BUILTIN_DENOISER, EvaluationSettings, NoiseLevel
from .options import BOUNDARY_OPTION, PATH, PSF_HELP, Number, StrictCommand, option

PLOT_SUFFIXES = (".png", ".svg", ".pdf")

_TASK_PARAMETERS = {
    "deblur": {"psfs", "boundary"},
    "upscale": {"factors", "kernel", "boundary"},
    "inpaint": {"masks", "invert_mask", "missing_fractions"},
}


class _NoiseLevelType(click.ParamType):
    name = "number[%]"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> NoiseLevel:
        return NoiseLevel(Number().convert(value.removesuffix("%"), param, ctx), value.endswith("%"))


def _parse_fraction(text: str) -> float:
    if not 0 < (fraction := float(text)) < 1:
        raise ValueError(f"it must be above 0 and below 1, not {text}.")
    return fraction


def _parse_range(text: str) -> tuple[float, ...]:
    limits = tuple(map(float, text.split(",")))
    if len(limits) != 2 or not (limits[0] < limits[1] and isfinite(limits[1] - limits[0])):
        raise ValueError(f"it must be two finite numbers with LOW < HIGH, as in 0,4095, not {text}.")
    return limits


def _validate_flags(context: click.Context, settings: EvaluationSettings) -> None:
    other_parameters = set().union(*_TASK_PARAMETERS.values()) - _TASK_PARAMETERS[settings.task]
    for parameter in context.command.params:
        name = parameter.name or ""
        if name in other_parameters and context.get_parameter_source(name) is not ParameterSource.DEFAULT:
            context.fail(f"{parameter.opts[-1]} does not apply to --task {settings.task}")
    if settings.task == "deblur" and not settings.psfs:
        context.fail("--task deblur needs --psf, as in --psf gaussian:1.5")
    if settings.task == "upscale" and not settings.factors:
        context.fail("--task upscale needs --factor, as in --factor 2")
    if settings.invert_mask and not settings.masks:
        context.fail("--invert-mask needs --mask")
    if settings.plot_path and settings.plot_path.suffix.lower() not in PLOT_SUFFIXES:
        context.fail(f"--plot must end in one of {', '.join(PLOT_SUFFIXES)}, not {settings.plot_path.name}")


@click.command("evaluate", cls=StrictCommand)
@click.argument("truths", metavar="TRUTH...", nargs=-1, required=True, type=PATH)
@option("--task", required=True, type=click.Choice(list(_TASK_PARAMETERS)))
@option("--psf", "psfs", multiple=True, help=f"deblur: {PSF_HELP}")
@option("--factor", "factors", multiple=True, type=click.IntRange(1), help="upscale: the downsampling factor.")
@option("--kernel", type=click.Choice(["area", "bicubic"]), default="area", help="upscale: the downsampling filter.")
@option("--mask", "masks", multiple=True, help="inpaint: a file or a pattern, white where a pixel is known.")
@option("--invert-mask", is_flag=True, help="inpaint: remove the pixels where the mask is white.")
@option(
    "--missing",
    "missing_fractions",
    multiple=True,
    type=_parse_fraction,
    metavar="FRACTION",
    help="inpaint: remove this fraction of the pixels at random.  [default: 0.5 without --mask]",
)
@BOUNDARY_OPTION
@option(
    "--noise",
    "noise_levels",
    multiple=True,
    type=_NoiseLevelType(),
    help="The added noise's standard deviation: in the file's units, or as in 1% of its range.  "
    "[default: 1% for deblur, else 0]",
)
@option("--estimate-noise", is_flag=True, help="Do not pass the noise level to the solver.")
@option("--seed", type=click.IntRange(0), default=0, help="Of the noise and the random masks.")
@option(
    "--denoiser",
    "denoisers",
    multiple=True,
    default=[BUILTIN_DENOISER],
    metavar="FILE",
    help=f"Weights, hf://owner/repo/file, {BUILTIN_DENOISER} or none.",
)
@option("--steps", "step_counts", multiple=True, type=int, help="Denoiser calls.  [default: each denoiser's own]")
@option("--clip/--no-clip", default=True, help="Clip each result to the range before it is scored.")
@option(
    "--data-range",
    type=_parse_range,
    metavar="LOW,HIGH",
    help="Black and white, in the files' units.  [default: detected]",
)
@option("--device", help="A torch device.  [default: a GPU, if there is one]")
@option("--csv", "csv_path", type=click.Path(path_type=Path, dir_okay=False), help="Write each image's scores.")
@option("--plot", "plot_path", type=click.Path(path_type=Path, dir_okay=False), help="Plot PSNR against time.")
@click.pass_context
def run_evaluate(context: click.Context, /, **flags: Any) -> int:
    """Score denoisers on degraded copies of ground-truth images.

    Each TRUTH is a file or a directory. --psf, --factor, --mask, --missing, --noise, --denoiser and --steps may be
    repeated, and every combination is scored.
    """
    settings = EvaluationSettings(**flags)
    _validate_flags(context, settings)
    return run_evaluation(settings)
