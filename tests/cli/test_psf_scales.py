"""PSFs that depend on the image's metadata: resampled files, and microscope models."""

from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from numpy.testing import assert_allclose
from PIL import Image

from pnpfast import io, psf
from pnpfast.cli.psfs import depends_on_image, read_psf

STACK = io.ImageData(np.zeros((5, 8, 8)), "ZYX", pixel_size={"Z": 300, "Y": 100, "X": 100}, unit="nm")
CELESTIAL = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN"}
STEP = 0.12 / 3600


def measure_sigmas(kernel):
    offsets = np.indices(kernel.shape).reshape(kernel.ndim, -1)
    return np.diag(np.cov(offsets, aweights=kernel.ravel(), ddof=0)) ** 0.5


def write_stack(path, values, sizes, unit="µm"):
    pixel_size = dict(zip("ZYX", sizes, strict=True))
    io.write_images(path, io.ImageData(values.astype(np.float32), "ZYX", pixel_size=pixel_size, unit=unit))


def read_fits_image(directory, cards):
    fits.writeto(directory / "in.fits", np.zeros((8, 8)), fits.Header(cards))
    return io.read_images(directory / "in.fits")[0]


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".ome.zarr", ".fits"])
def test_psf_is_resampled_in_every_format_with_a_scale(tmp_path, suffix):
    write_stack(path := tmp_path / f"psf{suffix}", psf.gaussian((6, 4, 2)), (0.1, 0.05, 0.1))
    (kernel,), notes = read_psf(str(path), image=STACK)
    assert depends_on_image(str(path))
    assert_allclose(measure_sigmas(kernel), 2, rtol=0.02)
    assert notes == [
        "the PSF was resampled to the image's grid, relative to which its pixel size was 0.5 in y, 0.333 in z"
    ]


def test_voxel_flag_overrides_the_image_and_equal_scales_change_nothing(tmp_path):
    write_stack(tmp_path / "psf.tif", expected := psf.gaussian((1, 1, 1)), (0.1, 0.05, 0.05))
    (kernel,), notes = read_psf(str(tmp_path / "psf.tif"), image=STACK, voxel=(0.1, 0.0502))
    assert_allclose(kernel, expected, rtol=1e-5)
    assert notes == []


def test_implausible_scale_is_refused(tmp_path):
    write_stack(tmp_path / "psf.tif", psf.gaussian((1, 1, 1)), (1, 1, 1))
    with pytest.raises(ValueError, match=r"is 10 in x, 10 in y, 3\.33 in z, but it must be from"):
        read_psf(str(tmp_path / "psf.tif"), image=STACK)


@pytest.mark.parametrize("name", ["psf.png", "psf.tif"])
def test_print_resolution_is_not_a_scale(tmp_path, name):
    Image.fromarray((4000 * psf.disk(3)).astype(np.uint8)).save(tmp_path / name, dpi=(96, 96))
    photograph = io.ImageData(np.zeros((8, 8)), "YX", pixel_size=dict.fromkeys("XY", 1 / 300), unit="inch")
    assert not depends_on_image(str(tmp_path / name))
    assert read_psf(str(tmp_path / name), image=photograph)[0][0].shape == (7, 7)


@pytest.mark.parametrize(
    ("psf_cards", "image_cards"),
    [
        ({"OVERSAMP": 4}, {}),
        ({"PIXELSCL": 0.03, "OVERSAMP": 2}, {"PIXSCALE": 0.12}),
        ({"PIXELSCL": 0.03}, CELESTIAL | {"CDELT1": -STEP, "CDELT2": STEP, "PIXSCALE": 0.5}),
        ({"PIXSCALE": 0.03}, CELESTIAL | {"CD1_2": STEP, "CD2_1": STEP}),
        (CELESTIAL | {"CD1_1": STEP / 4, "CD2_2": STEP / 4}, CELESTIAL | {"PC1_1": STEP, "PC2_2": STEP}),
        (CELESTIAL | {"CDELT1": 1, "CDELT2": 1, "OVERSAMP": 4}, {"SECPIX": 0.12}),
    ],
)
def test_oversampled_fits_psf_is_binned(tmp_path, psf_cards, image_cards):
    fits.writeto(tmp_path / "psf.fits", psf.gaussian(8), fits.Header(psf_cards))
    (kernel,), _ = read_psf(str(tmp_path / "psf.fits"), image=read_fits_image(tmp_path, image_cards))
    assert_allclose(measure_sigmas(kernel), 2, rtol=0.02)


@pytest.mark.parametrize(
    ("cards", "number", "sigma"), [({"PIXSCALE": 0.12}, 2, 2), ({"PIXSCALE": 0.08}, 1, 3), ({}, 2, 2)]
)
def test_extension_is_chosen_by_its_sampling(tmp_path, cards, number, sigma):
    fine = fits.PrimaryHDU(psf.gaussian(8), fits.Header({"EXTNAME": "OVERSAMP", "PIXELSCL": 0.03, "OVERSAMP": 4}))
    binned = fits.ImageHDU(psf.gaussian(2), fits.Header({"PIXELSCL": 0.12, "OVERSAMP": 1}), "DET_SAMP")
    fits.HDUList([fine, binned]).writeto(tmp_path / "psf.fits")
    (kernel,), notes = read_psf(str(tmp_path / "psf.fits"), image=read_fits_image(tmp_path, cards))
    assert_allclose(measure_sigmas(kernel), sigma, rtol=0.02)
    assert f"image {number} of the 2" in notes[0]


def test_extensions_of_equal_sampling_are_refused(tmp_path):
    hdus = [fits.ImageHDU(psf.gaussian(sigma), fits.Header({"OVERSAMP": 2})) for sigma in (2, 3)]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(tmp_path / "psf.fits")
    with pytest.raises(ValueError, match="contains more"):
        read_psf(str(tmp_path / "psf.fits"))


def test_command_reports_the_resampling(run, tmp_path):
    write_stack(tmp_path / "in.tif", np.random.default_rng(0).random((6, 12, 12)), (0.3, 0.1, 0.1))
    write_stack(tmp_path / "psf.tif", psf.gaussian((2, 1, 1)), (100, 100, 100), "nm")
    status, *streams = run("deblur in.tif -o out.tif --psf psf.tif --steps 1")
    assert (status, "pixel size was 0.333 in z" in "".join(streams)) == (0, True)


@pytest.mark.parametrize(
    ("name", "create_expected"),
    [
        ("widefield:1.2,520,1.33", lambda: psf.widefield(1.2, 520, (0.3, 0.1), 1.33, 5)),
        ("widefield:1.2,520,1.5,1.4,3", lambda: psf.widefield(1.2, 520, (0.3, 0.1), 1.5, 5, sample_index=1.4, depth=3)),
        ("confocal:1.2,520,1.33,2", lambda: psf.confocal(1.2, 520, (0.3, 0.1), 1.33, 2)),
        ("spinning-disc:1.2,520,1.33,2,4", lambda: psf.spinning_disc(1.2, 520, (0.3, 0.1), 1.33, 2, 5, pitch=4)),
        ("light-sheet:0.8,520,2", lambda: psf.light_sheet(0.8, 520, (0.3, 0.1), 2)),
    ],
)
def test_microscope_arguments_reach_the_model(name, create_expected):
    assert_allclose(read_psf(name, image=STACK)[0], [create_expected()])


def read_ome_image(path, objective, settings=""):
    channels = {"EmissionWavelength": [460, 0.6], "EmissionWavelengthUnit": ["nm", "µm"]}
    metadata = {"axes": "CZYX", "PhysicalSizeZ": 0.3, "PhysicalSizeY": 0.1, "PhysicalSizeX": 0.1}
    metadata["Channel"] = channels | {"ExcitationWavelength": [405, 561]}
    tifffile.imwrite(path, np.zeros((2, 5, 8, 8), np.uint16), metadata=metadata)
    instrument = f'<Instrument ID="Instrument:0">{objective}</Instrument>'
    xml = (
        tifffile.tiffcomment(path).replace("<Image ", instrument + "<Image ").replace("<Pixels ", settings + "<Pixels ")
    )
    tifffile.tiffcomment(path, xml.encode())
    return io.read_images(path)[0]


def test_bare_model_takes_its_parameters_from_ome_metadata(tmp_path):
    water = '<Objective ID="Objective:1" LensNA="1.2" Immersion="Water"/>'
    image = read_ome_image(tmp_path / "a.ome.tif", water)
    kernels, (note,) = read_psf("widefield", image=image)
    assert "aperture of 1.2, immersion index of 1.333 and emission at 460, 600 nm" in note
    for kernel, wavelength in zip(kernels, (460, 600), strict=True):
        assert_allclose(kernel, psf.widefield(1.2, wavelength, (0.3, 0.1), 1.333, 5))

    settings = '<ObjectiveSettings ID="Objective:1" RefractiveIndex="1.4"/>'
    image = read_ome_image(tmp_path / "b.ome.tif", '<Objective ID="Objective:0" LensNA="0.3"/>' + water, settings)
    assert_allclose(read_psf("confocal", image=image)[0][1], psf.confocal(1.2, 600, (0.3, 0.1), 1.4, excitation=561))


def test_bare_model_names_the_missing_metadata(tmp_path):
    image = read_ome_image(tmp_path / "a.ome.tif", '<Objective ID="Objective:0" LensNA="n/a" Immersion="Oil"/>')
    with pytest.raises(ValueError, match="does not state its numerical aperture: pass --psf widefield:NA,NM"):
        read_psf("widefield", image=image)


def test_ome_result_keeps_the_instrument_and_records_the_solve(run, tmp_path):
    objective = '<Objective ID="Objective:1" LensNA="1.2"><AnnotationRef ID="Annotation:9"/></Objective>'
    image = read_ome_image(tmp_path / "a.ome.tif", objective, '<ObjectiveSettings ID="Objective:1" Medium="Water"/>')
    assert run("deblur a.ome.tif --psf widefield --steps 1 -o b.ome.tif")[0] == 0
    assert io.read_images(tmp_path / "b.ome.tif")[0].optics == image.optics
    root = ElementTree.fromstring(tifffile.tiffcomment(tmp_path / "b.ome.tif"))
    entries = {entry.get("K"): entry.text for entry in root.iterfind(".//{*}MapAnnotation//{*}M")}
    assert (entries["--psf"], entries["--steps"]) == ("widefield", "1")
    assert "aperture of 1.2" in entries["notes"]
    assert root.find("{*}Instrument//{*}AnnotationRef") is None


def test_fits_result_records_the_psf_as_text(run, tmp_path):
    fits.writeto(tmp_path / "a.fits", np.random.default_rng(0).random((16, 16)))
    (tmp_path / "private").mkdir()
    np.save(tmp_path / "private" / "étoile.npy", psf.gaussian(1))
    assert run("deblur a.fits --psf private/étoile.npy --noise 0.5 --steps 1 -o b.fits")[0] == 0
    history = list(fits.getheader(tmp_path / "b.fits")["HISTORY"])
    assert {r"pnpfast --psf: \xe9toile.npy", "pnpfast --noise: 0.5", "pnpfast PSF shape: 9x9"} <= set(history)
