"""The table of file formats, and the lookup of a format by file name."""

from dataclasses import dataclass
from importlib import import_module
from math import inf
from pathlib import Path
from types import ModuleType


@dataclass(frozen=True)
class Format:
    """A file format and what it can store.

    The reader module defines `read_images(path, max_decode_bytes) -> list[ImageData]`, with a third parameter `axes`
    if `has_axis_labels`. The writer module defines `write_images(path, *images) -> float`, which returns the fraction
    of values that were clipped.
    """

    name: str
    suffixes: tuple[str, ...]  # lower case, with the dot
    reader: str  # the name of a module of this package
    writer: str | None = None  # None for a read-only format
    output_suffix: str | None = None  # for a read-only format: a format that stores its bit depth and metadata
    dtypes: tuple[str, ...] | None = None  # the writable sample types, the preferred one last; None for any
    max_side: float = inf  # pixels
    is_photo: bool = False  # stores one grey or RGB plane, with optional alpha
    is_lossy: bool = False  # files may have compression artefacts
    has_axis_labels: bool = False
    has_multiple_images: bool = False
    writes_blocks: bool = False  # the writer does not load the whole image

    def import_reader(self) -> ModuleType:
        """Return the reader module. It is imported on first use, because Astropy and Zarr are slow to import."""
        return import_module(f".{self.reader}", __package__)

    def import_writer(self) -> ModuleType:
        """Return the writer module. The format must have one."""
        return import_module(f".{self.writer}", __package__)


_RAW_EXTENSIONS = "3fr arw cr2 cr3 crw dng erf iiq kdc mef mos mrw nef nrw orf pef raf rw2 rwl sr2 srf srw"
_FITS_SUFFIXES = tuple(stem + compression for stem in (".fits", ".fit", ".fts") for compression in ("", ".gz", ".fz"))
_FITS_DTYPES = (*(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)), "float64", "float32")

PNG = Format("PNG", (".png",), "photos", "png", dtypes=("uint8", "uint16"), is_photo=True)
JPEG = Format(
    "JPEG",
    (".jpg", ".jpeg", ".jpe", ".jfif"),
    "photos",
    "jpeg",
    dtypes=("uint8",),
    max_side=65500,
    is_photo=True,
    is_lossy=True,
)
WEBP = Format("WebP", (".webp",), "photos", "webp", dtypes=("uint8",), max_side=16383, is_photo=True, is_lossy=True)
HEIF = Format("HEIF", (".heic", ".heif", ".hif"), "heif", output_suffix=".png", is_lossy=True)
RAW = Format("RAW", tuple(f".{extension}" for extension in _RAW_EXTENSIONS.split()), "raw", output_suffix=".tif")
TIFF = Format(
    "TIFF",
    (".tif", ".tiff", ".btf"),
    "tiff",
    "tiff",
    has_axis_labels=True,
    has_multiple_images=True,
    writes_blocks=True,
)
FITS = Format("FITS", _FITS_SUFFIXES, "fits", "fits", dtypes=_FITS_DTYPES, has_multiple_images=True)
NPY = Format("NPY", (".npy",), "npy", "npy", writes_blocks=True)
ZARR = Format("Zarr", (".zarr",), "zarr_store", "zarr_store", has_axis_labels=True, writes_blocks=True)
CZI = Format("CZI", (".czi",), "czi", output_suffix=".tif", has_axis_labels=True)
LIF = Format("LIF", (".lif",), "lif", output_suffix=".tif", has_axis_labels=True)
ND2 = Format("ND2", (".nd2",), "nd2", output_suffix=".tif", has_axis_labels=True)

FORMATS = (PNG, JPEG, WEBP, HEIF, RAW, TIFF, FITS, NPY, ZARR, CZI, LIF, ND2)

_FORMATS_BY_SUFFIX = {suffix: file_format for file_format in FORMATS for suffix in file_format.suffixes}

_CONVERSION_ADVICE = {
    "dv ims lsm mrxs ndpi oib oif oir scn svs vsi zvi": (
        "a proprietary microscope format: convert it with Bio-Formats, as in `bfconvert FILE out.ome.tif`"
    ),
    "avif bmp exr gif jp2 jxl pgm ppm psd": "not read by pnpfast: convert it with `magick FILE out.tif`",
}
UNSUPPORTED_SUFFIXES = {
    f".{extension}": advice for extensions, advice in _CONVERSION_ADVICE.items() for extension in extensions.split()
}
"""For each image suffix that is not read, a description of the format and a command that converts it."""


def get_suffix(path: Path) -> str:
    """Return the suffix of `path` in its original case. That of a compressed FITS file has two parts."""
    double_suffix = "".join(path.suffixes[-2:])
    return double_suffix if double_suffix.lower() in _FORMATS_BY_SUFFIX else path.suffix


def get_stem(path: Path) -> str:
    """Return the name of `path` without `get_suffix(path)`."""
    return path.name.removesuffix(get_suffix(path))


def find_format(path: Path) -> Format | None:
    """Return the format that the suffix of `path` names, or None."""
    return _FORMATS_BY_SUFFIX.get(get_suffix(path).lower())


def require_format(path: Path) -> Format:
    """Return the format that the suffix of `path` names. Raise ValueError if there is none."""
    if file_format := find_format(path):
        return file_format
    *others, last = (file_format.suffixes[0] for file_format in FORMATS if file_format.writer)
    raise ValueError(f"the name {path.name} must end in {', '.join(others)} or {last}")


def is_zarr(path: Path) -> bool:
    """Return whether the directory `path` is a Zarr array or group, whatever its suffix."""
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def get_output_suffix(path: Path) -> str:
    """Return the default suffix, with its dot, of the result for the input `path`.

    It is the input's own suffix, or the `output_suffix` of a read-only format. A Zarr store without a known suffix
    gets ".zarr".
    """
    file_format = find_format(path)
    if file_format is None:
        return ".zarr" if is_zarr(path) else get_suffix(path)
    return file_format.output_suffix or get_suffix(path)
