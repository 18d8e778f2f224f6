"""FITS. Rows stay in the order in which they are stored."""

import gzip
import re
import warnings
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from astropy.io import fits

from .chunks import CHUNK_BYTES, check_decode_size, load_pixels
from .fits_quality import ERROR_NAMES, Extension, apply_extensions, is_quality_extension, mark_error_extension
from .fits_scale import add_scale_cards, read_scale
from .image import ImageData
from .metadata import FitsSource
from .quantization import Quantizer, compute_clipped_fraction
from .wcs import add_default_cards, regrid_header

_ANCILLARY_NAME = re.compile(
    rf"(^|[^A-Z])({ERROR_NAMES}|DQ|MASK|BPM|FLAGS?|QUAL\w*|CON|CTX|EXPMAP|EXPOSURE|COVERAGE|PSF|D2IMARR|WCSDVARR)"
    r"($|[^A-Z])"
)
"""Names of the extensions that describe an image and are not one."""

_SCALING_KEYS = ("BSCALE", "BZERO", "BLANK")
_RANGE_KEYS = ("DATAMIN", "DATAMAX")
_CHECKSUM_KEYS = ("CHECKSUM", "DATASUM")

_LOSSLESS = {"compression_type": "GZIP_2", "quantize_level": 0.0}
_OFFSET_TYPES = {(8, -(2**7)): "int8", (16, 2**15): "uint16", (32, 2**31): "uint32", (64, 2**63): "uint64"}
"""The integer types that FITS represents by a BITPIX and a BZERO."""

_GZIP_MAGIC = b"\x1f\x8b"


@contextmanager
def _raise_on_damage() -> Iterator[None]:
    """Turn the warnings with which Astropy drops the extensions after a damaged header into errors."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Error validating header|Missing padding to end of the FITS block")
        yield


def _is_image(hdu: Any) -> bool:
    return bool(hdu.is_image) and len(hdu.shape) >= 2 and 0 not in hdu.shape


def _find_science_indices(hdus: fits.HDUList) -> list[int]:
    """Return the indices of the images named SCI, or else of those that are not ancillary, or else of all."""
    names = {index: hdu.name.upper() for index, hdu in enumerate(hdus) if _is_image(hdu)}
    named_science = [index for index, name in names.items() if name == "SCI"]
    not_ancillary = [index for index, name in names.items() if not _ANCILLARY_NAME.search(name)]
    return named_science or not_ancillary or list(names)


def _get_inherited_cards(hdus: fits.HDUList, index: int) -> fits.Header:
    """Return the cards that HDU `index` takes from the primary header under the INHERIT convention."""
    return hdus[0].header if index and hdus[index].header.get("INHERIT") is True else fits.Header()


def _read_values(hdu: Any, float_type: type = np.float32) -> tuple[Any, np.dtype | None]:
    """Return the physical values of `hdu`, with NaN for BLANK, and their integer type if they were converted from one.

    Astropy's own scaling overlooks BLANK in unsigned images, and a BLANK of zero.
    """
    header, stored = hdu.header, hdu.data
    scale, zero = header.get("BSCALE", 1), header.get("BZERO", 0)
    blank = header.get("BLANK") if header["BITPIX"] > 0 else None
    if (scale, zero, blank) == (1, 0, None):
        return stored, None
    values = (stored * np.float64(scale) + zero).astype(float_type)
    if blank is not None:
        values[stored == blank] = np.nan
    type_name = _OFFSET_TYPES.get((header["BITPIX"], zero)) if zero else stored.dtype.name
    return values, np.dtype(type_name) if scale == 1 and type_name else None


def _read_quality_extensions(hdus: fits.HDUList, index: int, science: list[int]) -> list[Extension]:
    """Return the flags and errors of HDU `index`: those with its EXTVER or, if that is ambiguous, those after it."""
    hdu = hdus[index]
    peers = [other for other in science if hdus[other].ver == hdu.ver]
    next_peer = min((other for other in peers if other > index), default=len(hdus))
    candidates = [hdus[other] for other in (range(index, next_peer) if len(peers) > 1 else range(len(hdus)))]
    return [
        Extension(other.header, _read_values(other, np.float64)[0])
        for other in candidates
        if other is not hdu
        and is_quality_extension(other.name)
        and _is_image(other)
        and (other.shape, other.ver) == (hdu.shape, hdu.ver)
    ]


def _read_image(hdus: fits.HDUList, index: int, science: list[int], path: Path) -> ImageData:
    hdu = hdus[index]
    inherited = _get_inherited_cards(hdus, index)
    bayer_pattern = str(hdu.header.get("BAYERPAT", inherited.get("BAYERPAT"))).strip().upper()
    if bayer_pattern in ("RGGB", "BGGR", "GRBG", "GBRG") and len(hdu.shape) == 2:
        raise ValueError("it is a colour camera's raw mosaic (BAYERPAT): debayer it first, as Siril does")
    header = hdu.header.copy()
    pixels, stored_dtype = _read_values(hdu)
    stack_shape = tuple(length for length in pixels.shape[:-2] if length > 1)
    shape = (*stack_shape, *pixels.shape[-2:])
    if stack_shape == (3,) and "CTYPE3" not in header and "CTYPE3" not in inherited:
        axes = "CYX"
    else:
        axes = "BZYX"[-len(shape) :] if len(shape) <= 4 else ""
    source = FitsSource(path, index, header, list(inherited), pixels.shape)
    image = ImageData(pixels.reshape(shape), axes, stored_dtype=stored_dtype, fits=source)
    cards = ChainMap(header, inherited)
    return apply_extensions(read_scale(image, cards), _read_quality_extensions(hdus, index, science), hdus[0].header)


def _get_uncompressed_size(path: Path) -> int:
    """Return the uncompressed size of `path`. Astropy takes a truncated gzip stream for the end of the file."""
    with path.open("rb") as file:
        if file.read(len(_GZIP_MAGIC)) != _GZIP_MAGIC:
            return path.stat().st_size
    with gzip.open(path) as stream:
        try:
            return sum(map(len, iter(lambda: stream.read(CHUNK_BYTES), b"")))
        except EOFError:
            raise ValueError(f"it is truncated: the gzip stream ends after about {stream.tell():,} bytes") from None


def _check_complete(path: Path) -> None:
    """Raise ValueError if the data of the last HDU are truncated, or there are fewer extensions than NEXTEND."""
    file_size = _get_uncompressed_size(path)
    with fits.open(path, disable_image_compression=True) as hdus:
        extension_count, primary = len(hdus) - 1, hdus[0].header
        data_start, data_size = hdus[-1].fileinfo()["datLoc"], hdus[-1].size
    if (missing_bytes := data_start + data_size - file_size) > 0:
        raise ValueError(f"it is truncated: HDU {extension_count} lacks {missing_bytes:,} of its {data_size:,} bytes")
    declared_count = primary.get("NEXTEND")
    # An image that was extracted from a multi-extension file often keeps NEXTEND, but not EXTEND.
    may_extend = extension_count or primary.get("EXTEND")
    if may_extend and isinstance(declared_count, int) and extension_count < declared_count:
        raise ValueError(
            f"it is incomplete: NEXTEND declares {declared_count} extensions, but it has {extension_count}; "
            "correct NEXTEND if the others were removed on purpose"
        )


@_raise_on_damage()
def read_images(path: Path, max_decode_bytes: int) -> list[ImageData]:
    """Return each science image, loaded whole. Raise ValueError if the file is incomplete or has no image."""
    with fits.open(path, memmap=False, do_not_scale_image_data=True) as hdus:
        total_bytes = 0
        for hdu in hdus:
            shape = hdu.shape if _is_image(hdu) else (hdu.size,)
            total_bytes += 4 * prod(shape)
            check_decode_size(shape, total_bytes, max_decode_bytes)
        _check_complete(path)
        if not (science := _find_science_indices(hdus)):
            raise ValueError("it contains no image, only tables or headers")
        return [_read_image(hdus, index, science, path) for index in science]


def _remove_cards(header: fits.Header, keys: tuple[str, ...]) -> None:
    for key in keys:
        header.remove(key, ignore_missing=True, remove_all=True)


def _rebuild_hdu(hdu: Any, data: Any, header: fits.Header) -> Any:
    """Return an HDU of the class of `hdu` that stores `data` exactly."""
    return type(hdu)(data, header, **(_LOSSLESS if isinstance(hdu, fits.CompImageHDU) else {}))


def _get_source(image: ImageData) -> FitsSource:
    if image.fits is None:
        raise ValueError("results of a FITS file cannot be written together with images of another format")
    return image.fits


def _add_provenance(header: fits.Header, image: ImageData) -> None:
    for key, value in image.provenance.items():
        header.add_history(f"pnpfast {key}: {value}".encode("unicode_escape").decode())  # a card is printable ASCII


def _build_result_hdu(hdu: Any, image: ImageData, quantizer: Quantizer) -> Any:
    source = _get_source(image)
    header = source.header.copy()
    data = quantizer.convert_block(load_pixels(image.pixels))
    _remove_cards(header, _SCALING_KEYS + _RANGE_KEYS)
    header.add_history("Restored by pnpfast")
    _add_provenance(header, image)
    return _rebuild_hdu(hdu, data.reshape(*source.shape[:-2], *data.shape[-2:]), header)


def _build_ancillary_hdu(hdu: Any, result: ImageData | None) -> Any:
    """Return a copy of the image `hdu` with the same stored values, on the grid of `result` if there is one."""
    scaling = {key: hdu.header[key] for key in _SCALING_KEYS if key in hdu.header}
    data = hdu.data if result is None else result.replicate_to_grid(hdu.data, "YX".rjust(hdu.data.ndim))
    copy = _rebuild_hdu(hdu, data, hdu.header)
    copy.header.update(scaling)
    return copy


def _get_grid(hdu: Any) -> tuple[int, ...]:
    """Return the height and width of an image. A constant HST array states them in NPIX2 and NPIX1."""
    return hdu.shape[-2:] if _is_image(hdu) else (hdu.header.get("NPIX2"), hdu.header.get("NPIX1"))


def _insert_results(hdus: fits.HDUList, images: tuple[ImageData, ...], quantizers: list[Quantizer]) -> None:
    """Replace the science HDUs by the results, and move ancillary images and all coordinates to the results' grid."""
    results = {
        _get_source(image).hdu_index: (image, quantizer) for image, quantizer in zip(images, quantizers, strict=True)
    }
    first = images[0]  # all results have the same factor and origin
    coordinates_change = first.factor > 1 or any(first.origin)
    grids = {
        grid: image
        for image in images
        if (grid := _get_source(image).shape[-2:]) != image.pixels.shape[-2:] or coordinates_change
    }
    primary_has_grid = _is_image(hdus[0]) or _get_grid(hdus[0]) in grids
    for index, hdu in enumerate(list(hdus)):
        result = grids.get(_get_grid(hdu))
        if index in results:
            hdus[index] = _build_result_hdu(hdu, *results[index])
        elif _is_image(hdu) and (result or isinstance(hdu, fits.CompImageHDU)):  # Astropy would requantise the latter
            hdus[index] = _build_ancillary_hdu(hdu, result)
        elif result:
            hdu.header.update(NPIX1=result.get_length("X"), NPIX2=result.get_length("Y"))
        if result and coordinates_change:
            add_default_cards(hdus[index].header, _get_inherited_cards(hdus, index))
            regrid_header(hdus[index].header, result.factor, result.origin)
        if index not in results and hdu.is_image:
            mark_error_extension(hdus[index])
        _remove_cards(hdus[index].header, _CHECKSUM_KEYS)
    if coordinates_change and not primary_has_grid:  # its cards describe the extensions
        regrid_header(hdus[0].header, first.factor, first.origin)


def _write_hdus(hdus: fits.HDUList, path: Path) -> None:
    with gzip.GzipFile(path, "wb", 6, mtime=0) if path.suffix.lower() == ".gz" else path.open("wb") as file:
        # Given a real file, Astropy writes with `ndarray.tofile`, which can ignore a short write.
        stream = SimpleNamespace(name=str(path), write=file.write, tell=file.tell, flush=file.flush)
        try:
            hdus.writeto(stream, output_verify="silentfix+ignore")
        except OSError as error:
            original = error  # Astropy wraps the error of a failed write, possibly twice, and drops its errno
            while original.errno is None and isinstance(original.__context__, OSError):
                original = original.__context__
            raise original from None


def _build_new_hdu(image: ImageData, quantizer: Quantizer) -> fits.ImageHDU:
    samples, file_axes = image.get_stored_samples()
    data = quantizer.convert_block(load_pixels(samples))
    hdu = fits.ImageHDU(np.moveaxis(data, -1, -3) if file_axes.endswith("S") else data)
    hdu.header["ROWORDER"] = "TOP-DOWN"
    add_scale_cards(hdu.header, image)
    _add_provenance(hdu.header, image)
    if quantizer.nodata is not None and data.dtype.kind != "f":
        hdu.header["BLANK"] = int(quantizer.nodata) - hdu.header.get("BZERO", 0)
    return hdu


@_raise_on_damage()
def write_images(path: Path, *images: ImageData) -> float:
    """Write `images`, and return the clipped fraction. Results of a FITS file replace their HDUs in a copy of it."""
    quantizers = [Quantizer(image) for image in images]
    if source := images[0].fits:
        with fits.open(source.path, memmap=False, do_not_scale_image_data=True) as hdus:
            _insert_results(hdus, images, quantizers)
            _write_hdus(hdus, path)
    else:
        hdus = fits.HDUList()
        for image, quantizer in zip(images, quantizers, strict=True):
            hdus.append(_build_new_hdu(image, quantizer))
        _write_hdus(hdus, path)
    return compute_clipped_fraction(quantizers)
