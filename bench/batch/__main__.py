"""Measures large jobs: peak memory, time per pixel, tiles against a whole solve, directories and resuming."""

import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from ..common.backends import CPU
from ..common.report import Report, Rows
from . import measurements, resume
from .workspace import Workspace

MEASUREMENTS: dict[str, Callable[[Workspace], Rows]] = {
    "photo": measurements.measure_photo,
    "slide": measurements.measure_slide,
    "stack": measurements.measure_stack,
    "scaling": measurements.measure_scaling,
    "seams": measurements.measure_seams,
    "folder": measurements.measure_directory,
    "usage": measurements.measure_startup,
    "kills": resume.check_resume,
}


@click.command()
@click.option("-o", "--output", type=Path, default="runs/batch.json", show_default=True)
@click.option("-k", "names", type=click.Choice(list(MEASUREMENTS)), multiple=True, help="Only these rows.")
@click.option("--steps", type=click.IntRange(1), help="Denoiser calls.  [default: the built-in prior's]")
@click.option("--scale", default=1.0, show_default=True, help="Multiplies the images' sides.")
def main(output: Path, names: tuple[str, ...], steps: int | None, scale: float) -> None:
    """Measure large jobs through the command line. The exit status is 1 if a resumed run fails or differs."""
    report = Report(output, CPU)
    failure_count = 0
    for name in names or MEASUREMENTS:
        with TemporaryDirectory() as directory:
            for row in MEASUREMENTS[name](Workspace(Path(directory), output.parent, steps, scale)):
                report.add_row({"row": name, "steps": steps or "default", **row})
                failure_count += not row.get("passed", True)
    sys.exit(bool(failure_count))


if __name__ == "__main__":
    main()
