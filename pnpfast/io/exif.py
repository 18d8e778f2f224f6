"""EXIF: parsing, updating for a result, and transfer to and from TIFF, whose writer omits the subdirectories.

Directories are Pillow's `ImageFileDirectory_v2`. `Image.Exif` is avoided because it re-infers the field types, replaces
non-ASCII text by "?" and moves the MakerNote.
"""

__lazy_modules__ = ["tifffile"]

import struct
from collections.abc import Collection, Mapping
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import tifffile
from PIL import TiffTags
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from .image import ImageData

Field = tuple[int, Any]
"""A TIFF field type and a value. Text is `bytes` in the file's own encoding."""

Directories = dict[int, dict[int, Field]]
"""The fields of each directory by tag, without pointers. A directory's key is the tag of its pointer, or `MAIN`."""

MAIN = 0
SIGNATURE = b"Exif\0\0"

_PARENTS: dict[int, int] = {IFD.Exif: MAIN, IFD.GPSInfo: MAIN, IFD.Interop: IFD.Exif}
_TIFF_DIRECTORIES = (IFD.Exif, IFD.GPSInfo)
_CREDITS = (Base.Make, Base.Model, Base.DateTime, Base.Artist, Base.Copyright)
_STORAGE_TAGS = (
    *(Base.BitsPerSample, Base.Compression, Base.PhotometricInterpretation, Base.SamplesPerPixel, Base.SubIFDs),
    *(Base.StripOffsets, Base.StripByteCounts, Base.RowsPerStrip, Base.TileOffsets, Base.TileByteCounts),
    *(Base.JpegIFOffset, Base.JpegIFByteCount),
)
_PIXEL_COORDINATE_TAGS = (0x9214, 0xA214)  # SubjectArea, SubjectLocation
_RELOCATABLE_MAKER_NOTES = (b"Apple iOS", b"FUJIFILM", b"Nikon\0\2", b"OLYMPUS\0", b"OM SYSTEM", b"PENTAX \0")
"""Signatures of MakerNotes with offsets from their own start. In the others, offsets count from the TIFF header."""

_LITTLE_ENDIAN_HEADER = b"II*\0\x08\0\0\0"
_BIG_ENDIAN_HEADER = b"MM\0*\0\0\0\x08"


def read_fields(stream: IO[bytes], header: bytes, offset: int, group: int = MAIN) -> dict[int, Field]:
    """Return the readable fields of the directory at `offset` of a TIFF stream that starts with `header`."""
    directory = ImageFileDirectory_v2(header, group=group or None)
    fields = {}
    stream.seek(offset)
    directory.load(stream)
    for tag in directory:
        with suppress(KeyError, IndexError):  # Pillow cannot represent a field with the wrong count
            value = directory[tag]
            fields[tag] = directory.tagtype[tag], value.encode("latin-1") if isinstance(value, str) else value
    return fields


def read_directories(stream: IO[bytes], header: bytes, offset: int | None = None) -> Directories:
    """Return the directory at `offset`, by default the first, and its Exif, GPS and interoperability directories."""
    directories = {MAIN: read_fields(stream, header, offset or ImageFileDirectory_v2(header).next)}
    for group, parent in _PARENTS.items():
        _, pointer = directories.get(parent, {}).pop(group, (0, None))
        if isinstance(pointer, int) and pointer > 0:
            directories[group] = read_fields(stream, header, pointer, group)
    return directories


def _encode_fields(fields: Mapping[int, Field], header: bytes, offset: int, group: int) -> bytes:
    directory = ImageFileDirectory_v2(header, group=group or None)
    for tag, (field_type, value) in fields.items():
        directory.tagtype[tag] = field_type
        directory[tag] = value
    return directory.tobytes(offset)


def _get_maker_note(directories: Directories) -> bytes:
    _, value = directories.get(IFD.Exif, {}).get(Base.MakerNote, (0, b""))
    return value if isinstance(value, bytes) else b""


def _remove_fixed_maker_note(directories: Directories) -> None:
    """Remove a MakerNote whose internal offsets would be wrong at another position."""
    if not _get_maker_note(directories).startswith(_RELOCATABLE_MAKER_NOTES):
        directories.get(IFD.Exif, {}).pop(Base.MakerNote, None)


class Exif:
    """The editable contents of an EXIF block, without its thumbnail, which shows the unrestored image."""

    def __init__(self, block: bytes | None = None) -> None:
        """`block` may start with `SIGNATURE`. One without a valid TIFF header has no fields."""
        self._source = (block or b"").removeprefix(SIGNATURE)
        self._header = _BIG_ENDIAN_HEADER if self._source.startswith(b"MM") else _LITTLE_ENDIAN_HEADER
        self.directories: Directories = {MAIN: {}}
        if len(self._source) > 8 and self._source.startswith(self._header[:4]):
            self.directories = read_directories(BytesIO(self._source), self._source[:8])
        self.remove_tags(_STORAGE_TAGS)

    @classmethod
    def from_tiff_directories(cls, directories: Directories, header: bytes) -> "Exif":
        """Keep the credits and the subdirectories of a TIFF structure. Its other fields describe the stored pixels."""
        exif = cls(header[:2])
        credits = {tag: field for tag, field in directories[MAIN].items() if tag in _CREDITS}
        exif.directories = directories | {MAIN: credits}
        _remove_fixed_maker_note(exif.directories)
        return exif

    def get_value(self, tag: int, default: Any = None) -> Any:
        """Return the value of `tag` in the main directory."""
        return self.directories[MAIN].get(tag, (0, default))[1]

    def remove_tags(self, tags: Collection[int]) -> None:
        """Remove `tags` from the main and Exif directories."""
        for group in {MAIN, IFD.Exif} & self.directories.keys():
            self.directories[group] = {tag: field for tag, field in self.directories[group].items() if tag not in tags}

    def add_missing_text(self, tag: int, text: bytes) -> None:
        """Set `tag` in the main directory, unless it holds text already."""
        existing = self.get_value(tag)
        if text.strip() and not (isinstance(existing, bytes) and existing.strip(b" \0")):
            self.directories[MAIN][tag] = TiffTags.ASCII, text

    def get_resolution(self) -> tuple[float, float] | None:
        """Return the pixels per inch along X and Y, if both are stated in an absolute unit."""
        units_per_inch = {2: 1.0, 3: 2.54}.get(self.get_value(Base.ResolutionUnit, 2))
        x, y = (self.get_value(tag) for tag in (Base.XResolution, Base.YResolution))
        with suppress(TypeError, ValueError):
            if units_per_inch and float(x) > 0 and float(y) > 0:
                return float(x) * units_per_inch, float(y) * units_per_inch
        return None

    def pop_orientation(self) -> int | None:
        """Return the orientation, and change the fields to describe the upright image."""
        orientation = self.get_value(Base.Orientation)
        self.remove_tags([Base.Orientation, *(_PIXEL_COORDINATE_TAGS if orientation in range(2, 9) else ())])
        fields = self.directories.get(IFD.Exif, {})
        x, y = Base.FocalPlaneXResolution, Base.FocalPlaneYResolution
        if orientation in range(5, 9) and x in fields and y in fields:
            fields[x], fields[y] = fields[y], fields[x]
        return orientation if orientation in range(1, 9) else None

    def update_geometry(self, image: ImageData, add_resolution: bool = False) -> None:
        """Set the existing size and resolution fields to those of `image`; `add_resolution` also creates the last."""
        width, height = (TiffTags.LONG, image.get_length("X")), (TiffTags.LONG, image.get_length("Y"))
        sizes = {Base.ImageWidth: width, Base.ImageLength: height}
        sizes |= {Base.ExifImageWidth: width, Base.ExifImageHeight: height}
        main = self.directories[MAIN]
        for fields in main, self.directories.get(IFD.Exif, {}):
            fields.update({tag: field for tag, field in sizes.items() if tag in fields})
            for tag in fields.keys() & {Base.FocalPlaneXResolution, Base.FocalPlaneYResolution}:
                with suppress(TypeError, ValueError):
                    fields[tag] = TiffTags.RATIONAL, fields[tag][1] * image.factor
        if (resolution := image.get_resolution("inch")) and (add_resolution or Base.XResolution in main):
            main[Base.XResolution] = TiffTags.RATIONAL, resolution[0]
            main[Base.YResolution] = TiffTags.RATIONAL, resolution[1]
            main[Base.ResolutionUnit] = TiffTags.SHORT, 2
        if image.factor > 1 or any(image.origin):
            self.remove_tags(_PIXEL_COORDINATE_TAGS)

    def encode(self) -> bytes | None:
        """Return the block with `SIGNATURE`, or None if it has no fields. The MakerNote keeps its source offset."""
        directories = {group: dict(fields) for group, fields in self.directories.items()}
        if not any(directories.values()):
            return None
        maker_note = _get_maker_note(directories)
        note_start = self._source.find(maker_note, 8) if len(maker_note) > 4 else -1
        note_end = note_start + len(maker_note) if note_start > 0 else 0
        byte_order = "<" if self._header == _LITTLE_ENDIAN_HEADER else ">"
        if note_end:
            # An inline value of 4 bytes has the layout of an offset; only the entry's count needs correcting.
            directories[IFD.Exif][Base.MakerNote] = TiffTags.UNDEFINED, struct.pack(f"{byte_order}I", note_start)

        for group in directories.keys() - {MAIN}:
            directories[_PARENTS[group]][group] = TiffTags.LONG, 0
        offsets, end = {}, len(self._header)
        for group, fields in directories.items():
            size = len(_encode_fields(fields, self._header, 0, group))
            overlaps_note = end < note_end and end + size > note_start
            offsets[group] = note_end + note_end % 2 if overlaps_note else end
            end = offsets[group] + size
            if group != MAIN:
                directories[_PARENTS[group]][group] = TiffTags.LONG, offsets[group]

        block = BytesIO()
        block.write(self._header[:4] + struct.pack(f"{byte_order}I", offsets[MAIN]))
        for group, fields in directories.items():
            encoded = _encode_fields(fields, self._header, offsets[group], group)
            if note_end and group == IFD.Exif:
                count_offset = 2 + 12 * sorted(fields).index(Base.MakerNote) + 4
                count = struct.pack(f"{byte_order}I", len(maker_note))
                encoded = encoded[:count_offset] + count + encoded[count_offset + 4 :]
                block.seek(note_start)
                block.write(maker_note)
            block.seek(offsets[group])
            block.write(encoded)
        return SIGNATURE + block.getvalue()


def create_result_exif(image: ImageData, add_resolution: bool = False) -> Exif:
    """Return `image.exif` with the size and resolution of `image`."""
    exif = Exif(image.exif)
    exif.update_geometry(image, add_resolution)
    return exif


def read_tiff_exif(file: tifffile.TiffFile, page: Any) -> bytes | None:
    """Return the EXIF block of a TIFF page."""
    if not any(tag in page.tags for tag in (*_CREDITS, *_TIFF_DIRECTORIES)):
        return None
    with Path(page.parent.filehandle.path).open("rb") as stream:
        header = stream.read(16 if file.is_bigtiff else 8)
        return Exif.from_tiff_directories(read_directories(stream, header, page.offset), header).encode()


def build_tiff_tags(image: ImageData, is_bigtiff: bool) -> list[tuple[Any, ...]]:
    """Return tifffile's `extratags`: the credits, and a placeholder with the code `tag - 1` for each pointer."""
    exif = Exif(image.exif)
    credits = [(tag, "s", 0, text, True) for tag in _CREDITS if isinstance(text := exif.get_value(tag), bytes)]
    pointers = [
        (tag - 1, "Q" if is_bigtiff else "I", 1, 0, True) for tag in _TIFF_DIRECTORIES if tag in exif.directories
    ]
    return credits + pointers


def append_to_tiff(path: Path, image: ImageData, page_index: int = 0) -> None:
    """Append the subdirectories to a TIFF whose page `page_index` was written with the image's `build_tiff_tags`."""
    directories = create_result_exif(image).directories
    _remove_fixed_maker_note(directories)
    for tag in (tag for tag in _TIFF_DIRECTORIES if tag in directories):
        with path.open("r+b") as stream:
            header = stream.read(16)
            header = header if 43 in header[2:4] else header[:8]  # BigTIFF has version 43
            stream.write(bytes(stream.seek(0, 2) % 2))
            start = stream.tell()
            stream.write(_encode_fields(directories[tag], header, start, tag))
            stream.seek(0)
            with tifffile.TiffFile(stream) as file:
                pointer = file.pages[page_index].aspage().tags[tag - 1].overwrite(start)
                stream.seek(pointer.offset)
                stream.write(struct.pack(f"{file.byteorder}H", tag))
