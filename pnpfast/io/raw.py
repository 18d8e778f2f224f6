"""Camera RAW, developed by LibRaw to 16-bit linear light with Rec. 2020 primaries."""

from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import TiffTags
from PIL.ExifTags import IFD, Base

from ..core.extras import import_extra
from . import icc
from .exif import MAIN, SIGNATURE, Directories, Exif, read_directories, read_fields
from .image import ImageData
from .photo_metadata import check_size, create_image

_BYTES_PER_PIXEL = 6
_METADATA_SEARCH_SIZE = 1 << 20
_CR3_BOXES = {b"CMT1": MAIN, b"CMT2": IFD.Exif, b"CMT4": IFD.GPSInfo}
_SOURCE_ENCODING_TAGS = (Base.MakerNote, Base.CFAPattern, Base.ColorSpace, Base.Gamma, Base.ComponentsConfiguration)


def _get_tiff_header(structure: bytes) -> bytes:
    """Return the standard header for a TIFF structure. ORF and RW2 have their own version numbers."""
    return (b"MM\0*" if structure.startswith(b"MM") else b"II*\0") + structure[4:8]


def _read_metadata(encoded: bytes) -> tuple[Directories, bytes]:
    """Return the metadata directories of a RAW file, and a TIFF header with their byte order."""
    start = encoded[:_METADATA_SEARCH_SIZE]
    if start[4:12] == b"ftypcrx ":  # CR3: each directory is a TIFF structure in a box
        directories: Directories = {MAIN: {}}
        for name, group in _CR3_BOXES.items():
            if (offset := start.find(name + b"II*\0")) >= 0:
                box = start[offset + len(name) :]
                directories[group] = read_fields(BytesIO(box), box[:8], int.from_bytes(box[4:8], "little"), group)
                directories[group].pop(IFD.Exif, None)
                directories[group].pop(IFD.Interop, None)
        return directories, b"II"
    if start.startswith(b"FUJIFILM"):  # RAF: the embedded JPEG has the EXIF block
        encoded = start.partition(SIGNATURE)[2]
    if encoded.startswith((b"II", b"MM")) and encoded[6:14] != b"HEAPCCDR":  # CRW is not a TIFF structure
        header = _get_tiff_header(encoded)
        return read_directories(BytesIO(encoded), header), header
    return {MAIN: {}}, b"II"


def _add_missing_exposure(exif: Exif, exposure: Any) -> None:
    """Fill in what LibRaw parsed from proprietary structures. `exposure` is `RawPy.other`, where 0 means unknown."""
    exif.add_missing_text(Base.Artist, exposure.artist.encode())
    fields = {
        Base.ExposureTime: (TiffTags.RATIONAL, exposure.shutter_speed),
        Base.FNumber: (TiffTags.RATIONAL, exposure.aperture),
        Base.FocalLength: (TiffTags.RATIONAL, exposure.focal_length),
        Base.ISOSpeedRatings: (TiffTags.SHORT, min(round(exposure.iso_speed), 65535)),
    }
    for tag, (field_type, value) in fields.items():
        if value > 0:
            exif.directories.setdefault(IFD.Exif, {}).setdefault(tag, (field_type, value))


def read_images(path: Path, max_decode_bytes: int) -> list[ImageData]:
    """Return the demosaiced image with the camera's white balance, and no tone curve, brightening or denoising."""
    rawpy = import_extra("rawpy", "reading camera RAW", "photo")
    encoded = path.read_bytes()
    try:
        with rawpy.imread(BytesIO(encoded)) as raw:
            check_size(raw.sizes.width, raw.sizes.height, _BYTES_PER_PIXEL, max_decode_bytes)
            directories, header = _read_metadata(encoded)
            samples = raw.postprocess(
                gamma=(1, 1),
                no_auto_bright=True,
                output_bps=16,
                use_camera_wb=True,
                output_color=rawpy.ColorSpace.Rec2020,
                # A DNG states its white level. For other formats, LibRaw's table may be above the sensor's clipping
                # level, which tints highlights, so LibRaw may lower it to the largest sample.
                adjust_maximum_thr=0.0 if Base.DNGVersion in directories[MAIN] else 0.75,
            )
            exposure = raw.other
    except rawpy.LibRawError as error:
        cause = error.args[0].decode() if isinstance(error.args[0], bytes) else error.args[0]
        raise ValueError(f"it is truncated, damaged or from an unsupported camera (LibRaw: {cause})") from error

    _, packet = directories[MAIN].get(Base.XMLPacket, (0, None))
    directories.pop(IFD.Interop, None)  # it names the colour space of the camera's JPEG
    exif = Exif.from_tiff_directories(directories, header)
    exif.remove_tags(_SOURCE_ENCODING_TAGS)
    _add_missing_exposure(exif, exposure)
    profile = icc.create_profile(icc.REC2020_CHROMATICITIES, 1.0, is_grey=samples.shape[2] == 1)
    image = create_image(samples, exif, packet if isinstance(packet, bytes) else None, profile, is_upright=True)
    return [replace(image, is_linear=True)]
