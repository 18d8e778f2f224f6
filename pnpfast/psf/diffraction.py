"""The Richards-Wolf integral of an aplanatic objective, with a planar interface between immersion medium and sample.

Lengths are in micrometres. A ray is identified by its lateral index n·sin θ, which refraction conserves. The axial
coordinate is the depth of the nominal focus under the coverslip, so that it advances as the stage does.
"""

__lazy_modules__ = ["scipy.special"]

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import j0, j1, roots_legendre

MAX_RAY_SINE = 0.95
"""The size of a PSF is computed from the rays up to this sin θ. Steeper ones spread their light too thinly to count."""

MAX_INTEGRAND_VALUES = 1 << 35
"""Limits the product of the counts of radii, axial positions and quadrature nodes."""

_RADII_PER_BLOCK = 512


class _Pupil(NamedTuple):
    """The terms of I_m(r, z) = Σ amplitudes[m] · J_m(lateral_wavenumbers · r) · exp(−i · axial_wavenumbers · z)."""

    amplitudes: NDArray  # (3, nodes), scaled so that the intensity integrates to 1 over each plane
    lateral_wavenumbers: NDArray
    axial_wavenumbers: NDArray


def create_quadrature(length: float, cycle_count: float) -> tuple[NDArray, NDArray]:
    """Return Gauss-Legendre nodes on ±`length` / 2 and weights that sum to 1, for `cycle_count` oscillations."""
    nodes, weights = roots_legendre(ceil(2 * cycle_count) + 2)
    return nodes * length / 2, weights / 2


def _evaluate_bessel_functions(x: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """J₀, J₁ and J₂. The recurrence is much faster than `scipy.special.jv`."""
    x = np.maximum(x, 1e-12)
    order_0, order_1 = j0(x), j1(x)
    return order_0, order_1, 2 * order_1 / x - order_0


@dataclass(frozen=True)
class Objective:
    """An objective that images a point at `depth` in a sample. Raises ValueError if a parameter is out of range."""

    aperture: float
    index: float
    sample_index: float
    depth: float

    def __post_init__(self) -> None:
        if not 0 < self.aperture < self.index:
            raise ValueError(
                f"the aperture must be positive and under the refractive index {self.index:g}, not {self.aperture:g}"
            )
        for name, value in (("index", self.index), ("sample_index", self.sample_index)):
            if not 1 <= value <= 3:
                raise ValueError(f"{name} is a refractive index, from 1 to 3, not {value:g}")
        if not 0 <= self.depth <= 1000:
            raise ValueError(f"depth is in micrometres, at most 1000, not {self.depth:g}")

    @property
    def axial_bandwidth(self) -> float:
        """The highest axial frequency of the intensity, in cycles per wavelength."""
        return self.index - np.sqrt(self.index**2 - self.aperture**2)

    def trace_rays(self) -> tuple[NDArray, NDArray]:
        """Return, for rays from the axis to the margin, their focus on the axis and tan θ in the immersion."""
        lateral_index = np.linspace(0, min(self.aperture, MAX_RAY_SINE * min(self.index, self.sample_index)), 32)
        axial_index = np.sqrt(self.index**2 - lateral_index**2)
        foci = self.depth * axial_index / np.sqrt(self.sample_index**2 - lateral_index**2)
        return foci, lateral_index / axial_index

    def find_focus(self, wavelength: float) -> float:
        """Return the axial position at which the intensity on the axis is greatest."""
        if self.depth == 0 or self.sample_index == self.index:
            return self.depth
        foci, _ = self.trace_rays()
        period = wavelength / self.axial_bandwidth
        positions = np.arange(foci.min() - period, foci.max() + period, period / 64)
        return float(positions[self.compute_intensity(wavelength, np.zeros(1), positions).argmax()])

    def _count_cycles(self, wavelength: float, radii: NDArray, positions: NDArray) -> float:
        """A bound on the oscillations of the integrand across the aperture."""
        mismatch = np.sqrt(abs(self.index**2 - self.sample_index**2))
        axial_path = abs(positions - self.depth).max() * self.aperture + 2 * self.depth * mismatch
        return (radii.max() * self.index + axial_path) * np.arcsin(self.aperture / self.index) / wavelength

    def _sample_pupil(self, wavelength: float, cycle_count: float) -> _Pupil:
        max_angle, wavenumber = np.arcsin(self.aperture / self.index), 2 * np.pi / wavelength
        nodes, weights = create_quadrature(max_angle, cycle_count + 64)  # the margin resolves the critical angle
        sine, cosine = np.sin(nodes + max_angle / 2), np.cos(nodes + max_angle / 2)
        sample_sine = sine * self.index / self.sample_index
        sample_cosine = np.sqrt(1 - sample_sine**2 + 0j)  # imaginary for an evanescent wave
        s_transmission = 2 * self.index * cosine / (self.index * cosine + self.sample_index * sample_cosine)
        p_transmission = 2 * self.index * cosine / (self.sample_index * cosine + self.index * sample_cosine)
        polarization = np.array(
            [
                s_transmission + p_transmission * sample_cosine,
                np.sqrt(2) * p_transmission * sample_sine,
                s_transmission - p_transmission * sample_cosine,
            ]
        )
        propagation = np.exp(1j * wavenumber * self.sample_index * sample_cosine * self.depth)
        integrand = np.sqrt(cosine) * sine * polarization * propagation
        lateral, axial = wavenumber * self.index * sine, wavenumber * self.index * cosine
        steps = weights * max_angle
        plane_power = 2 * np.pi * (abs(integrand) ** 2 * steps / (lateral * axial)).sum()  # Parseval's theorem
        return _Pupil(integrand * steps / np.sqrt(plane_power), lateral, axial)

    def compute_intensity(self, wavelength: float, radii: NDArray, positions: NDArray) -> NDArray:
        """Return |I₀|² + 2|I₁|² + |I₂|², (radii, positions), with an integral of 1 over each plane.

        That is the focus of circularly polarised light and, by reciprocity, the image of a freely rotating dipole.
        """
        cycle_count = self._count_cycles(wavelength, radii, positions)
        if 2 * cycle_count * len(radii) * len(positions) > MAX_INTEGRAND_VALUES:
            raise ValueError(
                f"a PSF of radius {radii.max():.0f} µm and depth {np.ptp(positions):.0f} µm is too large to compute at "
                f"an aperture of {self.aperture:g}: check the voxel size, or use fewer planes"
            )
        pupil = self._sample_pupil(wavelength, cycle_count)
        defocus = np.exp(-1j * np.outer(pupil.axial_wavenumbers, positions))
        spectra = (pupil.amplitudes[..., None] * defocus).view(float)  # real and imaginary parts alternate
        intensity = np.zeros((len(radii), len(positions)))
        for start in range(0, len(radii), _RADII_PER_BLOCK):
            block = slice(start, start + _RADII_PER_BLOCK)
            bessel_functions = _evaluate_bessel_functions(np.outer(radii[block], pupil.lateral_wavenumbers))
            for bessel, spectrum in zip(bessel_functions, spectra, strict=True):
                intensity[block] += abs((bessel @ spectrum).view(complex)) ** 2
        return intensity
