"""Vectorial models of a microscope's 3-D PSF, integrated over each voxel. Internally, lengths are in micrometres."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .diffraction import Objective, create_quadrature
from .kernels import normalize_psf
from .models import validate_model_shape
from .radial import integrate_over_disk, integrate_over_pixels

DEFAULT_EXCITATION_RATIO = 0.94
"""The excitation wavelength as a fraction of the emission wavelength, if it is not given."""

RADIAL_SAMPLES_PER_AIRY_UNIT = 64
MAX_RADIUS_AIRY_UNITS = 500


class _Setup(NamedTuple):
    """The validated parameters that all models share."""

    objective: Objective
    wavelength: float
    z_step: float
    pixel_size: float
    focus: float  # the axial position of the central plane
    is_reversed: bool  # whether z increases towards the coverslip

    @property
    def airy_unit(self) -> float:
        return 1.22 * self.wavelength / self.objective.aperture

    @property
    def radial_step(self) -> float:
        return self.airy_unit / RADIAL_SAMPLES_PER_AIRY_UNIT

    def compute_cone_radius(self, defocus: float) -> float:
        """The radius that contains the emitted light, up to `defocus` from the central plane."""
        foci, slopes = self.objective.trace_rays()
        return ((abs(foci - self.focus) + defocus) * slopes).max() + 2 * self.airy_unit

    def compute_emission(self, radii: NDArray, positions: NDArray) -> NDArray:
        return self.objective.compute_intensity(self.wavelength, radii, positions)

    def compute_disk_transmissions(
        self, wavelength: float, disk_radii: Sequence[float], radii: NDArray, positions: NDArray
    ) -> list[NDArray]:
        """The fraction of a focus's light in each disk, (radii, positions), when the disk is centred at each radius."""
        step = self.radial_step
        extended_radii = step * np.arange(len(radii) + ceil(max(disk_radii) / step) + 1)
        intensity = self.objective.compute_intensity(wavelength, extended_radii, positions)
        return [integrate_over_disk(intensity, step, disk_radius, len(radii)) for disk_radius in disk_radii]


def _convert_wavelength(name: str, nanometres: float) -> float:
    if not 100 <= nanometres <= 5000:
        raise ValueError(f"{name} is in nanometres, from 100 to 5000, not {nanometres:g}")
    return nanometres / 1000


def _convert_excitation(setup: _Setup, nanometres: float | None) -> float:
    if nanometres is None:
        return DEFAULT_EXCITATION_RATIO * setup.wavelength
    return _convert_wavelength("excitation", nanometres)


def _convert_pinhole(setup: _Setup, airy_units: float) -> float:
    """The radius of a pinhole whose diameter is `airy_units`."""
    if not 0 < airy_units <= 6:
        raise ValueError(f"the pinhole must be above 0 and at most 6 Airy units, not {airy_units:g}")
    return airy_units * setup.airy_unit / 2


def _create_setup(
    aperture: float, nanometres: float, spacing: Sequence[float], index: float, sample_index: float | None, depth: float
) -> _Setup:
    objective = Objective(aperture, index, index if sample_index is None else sample_index, abs(depth))
    if len(spacing) != 2 or not all(0 < step < 100 for step in spacing):
        raise ValueError(f"spacing must be the z step and the pixel size, in micrometres, not {spacing}")
    wavelength = _convert_wavelength("wavelength", nanometres)
    z_step, pixel_size = spacing
    return _Setup(objective, wavelength, z_step, pixel_size, objective.find_focus(wavelength), depth < 0)


def _integrate_voxels(
    setup: _Setup,
    compute_profiles: Callable[[NDArray, NDArray], NDArray],
    half_depth: float,
    radius: float,
    shortest_wavelength: float,
) -> NDArray:
    """Return the PSF whose values at (radii, axial positions) `compute_profiles` returns.

    It extends `half_depth` and `radius` from its centre. Its bandwidth is that of a focus at `shortest_wavelength`.
    """
    objective = setup.objective
    half_planes, half_width = max(round(half_depth / setup.z_step), 1), max(round(radius / setup.pixel_size), 1)
    validate_model_shape([2 * half_planes + 1, 2 * half_width + 1, 2 * half_width + 1])
    outer_radius = (half_width + 0.5) * setup.pixel_size
    if outer_radius > MAX_RADIUS_AIRY_UNITS * setup.airy_unit:
        raise ValueError(
            f"a model PSF may have a radius of {MAX_RADIUS_AIRY_UNITS} Airy units, but this one would have "
            f"{outer_radius / setup.airy_unit:.0f}: check the voxel size, or use fewer planes"
        )
    radii = setup.radial_step * np.arange(ceil(np.sqrt(2) * outer_radius / setup.radial_step) + 2)
    nodes, weights = create_quadrature(setup.z_step, setup.z_step * objective.axial_bandwidth / shortest_wavelength)
    positions = setup.focus + setup.z_step * np.arange(-half_planes, half_planes + 1)[:, None] + nodes
    profiles = compute_profiles(radii, positions.ravel()).reshape(len(radii), *positions.shape) @ weights
    max_frequency = 2 * objective.aperture / shortest_wavelength
    kernel = integrate_over_pixels(profiles, setup.radial_step, setup.pixel_size, half_width, max_frequency)
    return normalize_psf(kernel[::-1].copy() if setup.is_reversed else kernel)


def widefield(
    aperture: float,
    wavelength: float,
    spacing: Sequence[float],
    index: float = 1.515,
    planes: int = 65,
    *,
    sample_index: float | None = None,
    depth: float = 0,
) -> NDArray:
    """Return a widefield microscope's PSF, (z, y, x), as wide as its cone of out-of-focus light.

    Args:
        aperture: The numerical aperture.
        wavelength: Of the emission, in nanometres.
        spacing: The z step of the stage and the pixel size, in micrometres.
        index: The refractive index of the immersion medium.
        planes: The PSF's depth, which should be about that of the stack.
        sample_index: The refractive index of the sample. By default it equals `index`.
        depth: The distance from the coverslip to the imaged region, in micrometres. It is negative if z increases
            towards the coverslip. The PSF is centred on its brightest plane, so the focal shift is not included.

    Raises:
        ValueError: If a parameter is out of range, or the PSF would have over 2²⁶ values.

    Example:
        >>> pnpfast.psf.widefield(1.4, 520, (0.2, 0.1), planes=9, sample_index=1.33, depth=2).ndim
        3
    """
    setup = _create_setup(aperture, wavelength, spacing, index, sample_index, depth)
    radius = setup.compute_cone_radius(planes / 2 * setup.z_step)
    return _integrate_voxels(setup, setup.compute_emission, planes // 2 * setup.z_step, radius, setup.wavelength)


def confocal(
    aperture: float,
    wavelength: float,
    spacing: Sequence[float],
    index: float = 1.515,
    pinhole: float = 1,
    *,
    excitation: float | None = None,
    sample_index: float | None = None,
    depth: float = 0,
) -> NDArray:
    """Return a point-scanning confocal microscope's PSF, (z, y, x).

    Args:
        aperture: The numerical aperture.
        wavelength: Of the emission, in nanometres.
        spacing: The z step of the stage and the pixel size, in micrometres.
        index: The refractive index of the immersion medium.
        pinhole: Its diameter in Airy units, at most 6.
        excitation: Its wavelength in nanometres. By default 0.94 of `wavelength`.
        sample_index: As for `widefield`.
        depth: As for `widefield`.

    Raises:
        ValueError: If a parameter is out of range, or the PSF would have over 2²⁶ values.

    Example:
        >>> pnpfast.psf.confocal(1.4, 520, (0.15, 0.06)).ndim
        3
    """
    setup = _create_setup(aperture, wavelength, spacing, index, sample_index, depth)
    pinhole_radius = _convert_pinhole(setup, pinhole)
    excitation_wavelength = _convert_excitation(setup, excitation)

    def compute_profiles(radii: NDArray, positions: NDArray) -> NDArray:
        (detection,) = setup.compute_disk_transmissions(setup.wavelength, [pinhole_radius], radii, positions)
        return setup.objective.compute_intensity(excitation_wavelength, radii, positions) * detection

    aberration_length = np.ptp(setup.objective.trace_rays()[0]) / 2
    radius = setup.airy_unit + pinhole_radius
    half_depth = 2 * radius * index / aperture + aberration_length
    shortest_wavelength = min(setup.wavelength, excitation_wavelength) / 2
    return _integrate_voxels(setup, compute_profiles, half_depth, radius + aberration_length / 4, shortest_wavelength)


def spinning_disc(
    aperture: float,
    wavelength: float,
    spacing: Sequence[float],
    index: float = 1.515,
    pinhole: float = 1,
    planes: int = 65,
    *,
    pitch: float = 5,
    excitation: float | None = None,
    sample_index: float | None = None,
    depth: float = 0,
) -> NDArray:
    """Return a spinning-disc confocal microscope's PSF, (z, y, x), with the haze that passes the other pinholes.

    Each pinhole of a hexagonal array carries a diffraction-limited focus. The rotation is modelled by a uniform
    transmittance outside the central pinhole's cell.

    Args:
        aperture: The numerical aperture.
        wavelength: Of the emission, in nanometres.
        spacing: The z step of the stage and the pixel size, in micrometres.
        index: The refractive index of the immersion medium.
        pinhole: Its diameter in Airy units, at most 6.
        planes: The PSF's depth, which should be about that of the stack.
        pitch: The distance between pinholes in pinhole diameters, from 1 to 20.
        excitation: As for `confocal`.
        sample_index: As for `widefield`.
        depth: As for `widefield`.

    Raises:
        ValueError: If a parameter is out of range, or the PSF would have over 2²⁶ values.

    Example:
        >>> pnpfast.psf.spinning_disc(1.4, 520, (0.2, 0.1), planes=9).ndim
        3
    """
    setup = _create_setup(aperture, wavelength, spacing, index, sample_index, depth)
    pinhole_radius = _convert_pinhole(setup, pinhole)
    excitation_wavelength = _convert_excitation(setup, excitation)
    if not 1 <= pitch <= 20:
        raise ValueError(f"pitch is in pinhole diameters, from 1 to 20, not {pitch:g}")
    fill_factor = np.pi / (2 * np.sqrt(3) * pitch**2)
    disk_radii = [pinhole_radius, pinhole_radius / np.sqrt(fill_factor)]

    def compute_profiles(radii: NDArray, positions: NDArray) -> NDArray:
        in_pinhole, in_cell = setup.compute_disk_transmissions(excitation_wavelength, disk_radii, radii, positions)
        return setup.compute_emission(radii, positions) * (in_pinhole + fill_factor * (1 - in_cell).clip(0))

    radius = setup.compute_cone_radius(planes / 2 * setup.z_step)
    shortest_wavelength = min(setup.wavelength, excitation_wavelength) / 2
    return _integrate_voxels(setup, compute_profiles, planes // 2 * setup.z_step, radius, shortest_wavelength)


def light_sheet(
    aperture: float,
    wavelength: float,
    spacing: Sequence[float],
    thickness: float,
    index: float = 1.333,
    *,
    sample_index: float | None = None,
    depth: float = 0,
) -> NDArray:
    """Return a light-sheet microscope's PSF, (z, y, x), for a Gaussian sheet in the focal plane.

    Args:
        aperture: The numerical aperture of the detection objective.
        wavelength: Of the emission, in nanometres.
        spacing: The z step along the detection axis and the pixel size, in micrometres.
        thickness: The sheet's full width at half maximum, in micrometres, from 0.2 to 100.
        index: The refractive index of the immersion medium.
        sample_index: As for `widefield`.
        depth: As for `widefield`.

    Raises:
        ValueError: If a parameter is out of range, or the PSF would have over 2²⁶ values.

    Example:
        >>> pnpfast.psf.light_sheet(0.8, 520, (0.5, 0.16), thickness=2).shape[0]
        13
    """
    setup = _create_setup(aperture, wavelength, spacing, index, sample_index, depth)
    if not 0.2 <= thickness <= 100:
        raise ValueError(f"thickness is in micrometres, from 0.2 to 100, not {thickness:g}")

    def compute_profiles(radii: NDArray, positions: NDArray) -> NDArray:
        return setup.compute_emission(radii, positions) * 0.5 ** (2 * (positions - setup.focus) / thickness) ** 2

    half_depth = 1.5 * thickness
    shortest_wavelength = min(setup.wavelength, thickness * setup.objective.axial_bandwidth)
    return _integrate_voxels(
        setup, compute_profiles, half_depth, setup.compute_cone_radius(thickness), shortest_wavelength
    )
