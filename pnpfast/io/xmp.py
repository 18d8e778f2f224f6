"""XMP packets: removal of properties that restoration invalidates, and JPEG's extension for packets over 64 KiB.

Packets are edited as bytes under the conventional namespace prefixes, so that all other content stays byte-identical.
"""

import re
import struct
from collections.abc import Iterable
from hashlib import md5

_STALE_NAMES = (
    # The geometry of the stored pixels.
    rb"tiff:(?:Orientation|ImageWidth|ImageLength|[XY]Resolution|ResolutionUnit|BitsPerSample|NativeDigest)"
    rb"|exif:(?:Pixel[XY]Dimension|FocalPlane[XY]Resolution|SubjectArea|SubjectLocation|NativeDigest)"
    # Unrestored copies of the image.
    rb"|x[am]p:Thumbnails|GImage:\w+"
    # References to gain maps, videos and extension segments of the source file.
    rb"|hdrgm:\w+|G?Container:Directory|G?Camera:(?:MotionPhoto|MicroVideo)\w*|xmpNote:HasExtendedXMP"
)
_STALE_PROPERTY = re.compile(
    rb"""\s(?:%b)\s*=\s*(?:"[^"]*"|'[^']*')|<(%b)(?:\s[^>]*?)?(?:/>|>.*?</\1\s*>)""" % (_STALE_NAMES, _STALE_NAMES),
    re.DOTALL,
)

_STANDARD_SIGNATURE = b"http://ns.adobe.com/xap/1.0/\0"
_EXTENSION_SIGNATURE = b"http://ns.adobe.com/xmp/extension/\0"
_EXTENSION_HEADER = struct.Struct(">32sII")  # MD5 of the extension in hexadecimal, its length, this part's offset
_MAX_PART_SIZE = 65400
_EXTENSION_REFERENCE = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description rdf:about="" xmlns:xmpNote="http://ns.adobe.com/xmp/note/" xmpNote:HasExtendedXMP="%b"/>'
    b"</rdf:RDF></x:xmpmeta>"
)


def get_orientation(packet: bytes | None) -> int | None:
    """Return the orientation, from 1 to 8, that `packet` states, or None."""
    match = re.search(rb"""tiff:Orientation(?:\s*=\s*["']|>)([1-8])""", packet or b"")
    return int(match[1]) if match else None


def remove_stale_properties(packet: bytes | None) -> bytes | None:
    """Return `packet` without the properties that are false for an upright, restored image in another file."""
    return _STALE_PROPERTY.sub(b"", packet or b"").rstrip(b"\0") or None


def join_jpeg_segments(segments: Iterable[bytes]) -> bytes | None:
    """Return one packet from the payloads of a JPEG's APP1 segments, with the extension's descriptions merged in."""
    packet, parts = b"", []
    for segment in segments:
        if segment.startswith(_STANDARD_SIGNATURE):
            packet = packet or segment.removeprefix(_STANDARD_SIGNATURE)
        elif segment.startswith(_EXTENSION_SIGNATURE):
            payload = segment.removeprefix(_EXTENSION_SIGNATURE)
            digest, _, offset = _EXTENSION_HEADER.unpack_from(payload)
            parts.append((offset, digest, payload[_EXTENSION_HEADER.size :]))
    extension = b"".join(part for _, digest, part in sorted(parts) if digest in packet)
    if extension and packet == _EXTENSION_REFERENCE % _compute_digest(extension):
        return extension
    if descriptions := re.search(rb"<rdf:RDF[^>]*>(.*</rdf:RDF>)", extension, re.DOTALL):
        return packet.replace(b"</rdf:RDF>", descriptions[1], 1)
    return packet or None


def _compute_digest(extension: bytes) -> bytes:
    return md5(extension, usedforsecurity=False).hexdigest().upper().encode()


def split_into_jpeg_segments(packet: bytes | None) -> list[bytes]:
    """Return the payloads of the APP1 segments that hold `packet`."""
    if not packet or len(packet) <= _MAX_PART_SIZE:
        return [_STANDARD_SIGNATURE + packet] if packet else []
    extension = re.sub(rb"<\?xpacket.*?\?>", b"", packet).strip()
    digest = _compute_digest(extension)
    segments = [_STANDARD_SIGNATURE + _EXTENSION_REFERENCE % digest]
    for offset in range(0, len(extension), _MAX_PART_SIZE):
        header = _EXTENSION_HEADER.pack(digest, len(extension), offset)
        segments.append(_EXTENSION_SIGNATURE + header + extension[offset : offset + _MAX_PART_SIZE])
    return segments
