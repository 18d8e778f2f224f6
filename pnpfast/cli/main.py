"""The commands and the entry point. Their implementations are imported lazily, because torch takes a second to load."""

__lazy_modules__ = [
    "pnpfast.cli.batch",
    "pnpfast.cli.demo",
    "pnpfast.cli.info",
    "pnpfast.cli.psf_command",
    "pnpfast.cli.sheet",
]

import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from .batch import run_batch
from .demo import write_demo
from .evaluate import run_evaluate
from .info import collect_info
from .messages import print_error, print_logged_warnings, print_message
from .options import (
    BATCH_OPTIONS,
    BOUNDARY_OPTION,
    PATH,
    PSF_HELP,
    RECENTRE_OPTION,
    SOLVER_OPTIONS,
    Number,
    StrictCommand,
)
from .psf_command import write_psf
from .settings import RunSettings
from .sheet import write_sheet


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Wrap the first use of a lazy import: scanning torch's objects, at load and at exit, dominates a short run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _run_task(
    inputs: Sequence[Path], output: str, suffix: str | None, report: Path | None, scheduler: str | None, **flags: Any
) -> int:
    with _pause_garbage_collection():
        command = run_batch
    return command(inputs, output, RunSettings(**flags), suffix, report, scheduler)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110})
@click.version_option(package_name="pnpfast")
def commands() -> None:
    """Restore blurred, small or damaged images: photographs, TIFF, FITS, NPY or Zarr files, or directories of them."""


commands.command_class = StrictCommand
commands.add_command(run_evaluate)


@commands.command("deblur")
@click.option(
    "--psf", multiple=True, help=f"{PSF_HELP} Give one, or one per channel.  [default: estimated from each image]"
)
@click.option("--refine-psf", is_flag=True, help="Take --psf as a rough PSF, and improve it.")
@click.option("--save-psf", is_flag=True, help="Write the PSF that was used to OUTPUT.psf.tif.")
@RECENTRE_OPTION
@BOUNDARY_OPTION
@BATCH_OPTIONS
def run_deblur(psf: tuple[str, ...], **flags: Any) -> int:
    """Undo a blur, whose point spread function (PSF) is estimated or given."""
    return _run_task(task="deblur", psf=psf[0] if len(psf) == 1 else psf or None, **flags)


@commands.command("upscale")
@click.option("--factor", required=True, type=click.IntRange(1), help="The ratio of output to input width.")
@click.option("--kernel", type=click.Choice(["area", "bicubic"]), default="area", help="The downsampling filter.")
@BOUNDARY_OPTION
@BATCH_OPTIONS
def run_upscale(**flags: Any) -> int:
    """Enlarge by an integer factor."""
    return _run_task(task="upscale", **flags)


@commands.command("inpaint")
@click.option("--mask", required=True, help="A file or a pattern: white where a pixel is known, black where to fill.")
@click.option("--invert-mask", is_flag=True, help="Fill where the mask is white.")
@BATCH_OPTIONS
def run_inpaint(**flags: Any) -> int:
    """Fill in missing pixels."""
    return _run_task(task="inpaint", **flags)


@commands.command("sheet")
@click.argument("source", metavar="INPUT", type=PATH)
@click.option("-o", "--output", type=PATH, default="pnpfast-sheet.png")
@click.option(
    "--psf",
    multiple=True,
    help=f"{PSF_HELP} May be repeated.  [default: the estimated candidates]",
)
@click.option("--strength", type=Number(), multiple=True, default=[1.0], help="May be repeated.")
@RECENTRE_OPTION
@SOLVER_OPTIONS
def run_sheet(source: Path, output: Path, psf: tuple[str, ...], strength: tuple[float, ...], **flags: Any) -> None:
    """Deblur one crop with several PSFs or strengths, for a side-by-side comparison."""
    with _pause_garbage_collection():
        command = write_sheet
    print_message(command(source, output, psf, strength, RunSettings("deblur", **flags)))


@commands.command("psf")
@click.argument("source", metavar="INPUT", type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The PSF's file, such as psf.tif.")
@click.option("--model", type=click.Choice(["auto", "shake", "motion", "disk", "gaussian"]), default="auto")
@click.option("--sources", is_flag=True, help="Average the beads or stars of the image.")
@click.option("--radius", type=click.IntRange(1), help="With --sources, the PSF's radius in pixels.")
@click.option("--plot", is_flag=True, help="With --sources, plot the PSF in OUTPUT.plot.png.")
@click.option("--axes", help="The input's axes, as in ZCYX. Overrides the file's labels.")
def run_psf(**flags: Any) -> None:
    """Estimate the PSF of a blurred photograph, or measure it from beads or stars."""
    with _pause_garbage_collection():
        command = write_psf
    print_message(command(**flags))


@commands.command("demo")
@click.option("-o", "--output", type=PATH, default="pnpfast-demo.png")
def run_demo(output: Path) -> None:
    """Blur a synthetic scene, restore it without its PSF, and write a comparison image."""
    print_message(write_demo(output))


@commands.command("info")
def run_info() -> None:
    """Show the backends, instruction set, device and limits."""
    for name, value in collect_info().items():
        click.echo(f"{name:17}{value}")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command in `arguments`, by default those of the process, and raise SystemExit.

    The exit status is 0 on success, 1 if an input or a write failed, 2 for a usage error and 130 after Ctrl-C.
    """
    try:
        with print_logged_warnings():
            status = commands.main(arguments, "pnpfast", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = 2
    except click.ClickException as error:
        print_error(error.format_message())
        status = error.exit_code
    except (ValueError, OSError) as error:
        print_error(error)
        status = 2
    except click.Abort:
        os._exit(130)  # an orderly exit would wait for the current tile, and a run can resume from any point
    sys.exit(status or 0)
