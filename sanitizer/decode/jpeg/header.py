"""Reads the marker segments of a JPEG up to a scan, and raises for everything in them that libjpeg rejects."""

import re
import struct
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import simplejpeg

from sanitizer.decode.defects import CorruptError
from sanitizer.decode.jpeg import markers
from sanitizer.decode.jpeg.marker_segments import (
    Component,
    Scan,
    is_valid_conditioning,
    parse_components,
    parse_dc_quantizers,
    parse_huffman_tables,
    parse_scan_header,
)

SEQUENTIAL_PARAMETERS = b"\x00\x3f\x00"  # coefficients 0 to 63, at full precision
MAX_SIDE = 65500
MAX_BLOCKS_PER_MCU = 10
MAX_MARKERS = 20_000  # a segment holds 64 kB, so even a gigabyte of metadata needs fewer

SEGMENT_HEADER = struct.Struct(">BBH")  # 0xFF, the marker and the length
MARKER_PATTERN = re.compile(rb"\xff[^\x00\xff]")
ICC_SIGNATURE = b"ICC_PROFILE\0"
TRUNCATED_HEADER_MESSAGE = "the file is cut short inside a header"


@dataclass(slots=True)
class Header:
    """The decoder state that the marker segments read so far define."""

    frame_marker: int = 0
    precision: int = 0
    width: int = 0
    height: int = 0
    components: tuple[Component, ...] = ()
    dc_quantizers: dict[int, int] = field(default_factory=dict)
    huffman_tables: dict[int, bytes] = field(default_factory=dict)
    restart_interval: int = 0
    scan: Scan = field(default=Scan((), b""))
    scan_offset: int = 0
    """The offset of the compressed data of `scan`."""
    coding_segments: list[memoryview] = field(default_factory=list)
    """The segments that determine the pixels: no metadata, extraneous bytes or scan header."""
    metadata: list[tuple[int, memoryview]] = field(default_factory=list)
    """The marker and the body of each application segment and comment."""
    has_jfif: bool = False
    adobe_transform: int | None = None
    anomalies: list[str] = field(default_factory=list)
    """Violations of the standard that lose no pixel."""
    marker_count: int = 0

    def add_anomaly(self, description: str) -> None:
        if description not in self.anomalies:
            self.anomalies.append(description)

    @property
    def is_progressive(self) -> bool:
        return self.frame_marker in (markers.PROGRESSIVE, markers.ARITHMETIC_PROGRESSIVE)

    @property
    def starts_with_luma(self) -> bool:
        """Whether libjpeg uses the first component as the gray image."""
        if len(self.components) != 3:
            return len(self.components) == 1
        if self.has_jfif:
            return True
        if self.adobe_transform is not None:
            return self.adobe_transform != 0
        return bytes(component.component_id for component in self.components) != b"RGB"


def read_header(data: memoryview) -> Header:
    """Return the header up to the first scan, or raise `CorruptError` or `UnsupportedError`."""
    header = Header()
    if not read_next_scan(data, 2, header):
        raise CorruptError("the end marker comes before any scan")
    _check_frame(header)
    _check_color_profile(header)
    return header


def read_next_scan(data: memoryview, offset: int, header: Header) -> bool:
    """Update `header` with the segments from `offset` through a scan header. Return False if the image ends first."""
    size = len(data)
    extraneous_count = 0
    has_scan = False
    while not has_scan:
        if offset + SEGMENT_HEADER.size <= size:
            prefix, marker, length = SEGMENT_HEADER.unpack_from(data, offset)
        else:
            prefix, marker, length = _unpack_file_tail(bytes(data[offset:]))
        if marker == markers.END_OF_IMAGE and prefix == 0xFF:
            break
        header.marker_count += 1
        if header.marker_count > MAX_MARKERS:
            raise CorruptError(f"it has over {MAX_MARKERS:,} segments")
        if prefix != 0xFF or marker in (0, 0xFF):
            match = MARKER_PATTERN.search(data, offset)
            if not match:
                raise CorruptError(f"the header has no valid segment at byte {offset:,}")
            extraneous_count += len(bytes(data[offset : match.start()]).rstrip(b"\xff"))
            offset = match.start()
            continue
        if marker in markers.RESTARTS:
            extraneous_count += 2
            offset += 2
            continue
        if marker == markers.START_OF_IMAGE or length < 2:
            raise CorruptError(f"the header has no valid segment at byte {offset:,}")
        start = offset
        offset += 2 + length
        if offset > size:
            raise CorruptError(TRUNCATED_HEADER_MESSAGE)
        body = data[start + 4 : offset]
        if marker == markers.START_OF_SCAN:
            header.scan = parse_scan_header(body.tobytes())
            header.scan_offset = offset
            has_scan = True
        elif marker >= markers.JFIF:
            _read_metadata_segment(header, marker, body)
        else:
            _read_coding_segment(header, marker, body.tobytes())
            header.coding_segments.append(data[start:offset])
    if extraneous_count:
        header.add_anomaly(f"{extraneous_count:,} bytes of junk between its header segments")
    is_sequential = not header.is_progressive and header.frame_marker != markers.LOSSLESS
    if is_sequential and header.scan.parameters != SEQUENTIAL_PARAMETERS:
        header.add_anomaly("a scan header with the wrong spectral range, as some phones write")
        header.scan = header.scan._replace(parameters=SEQUENTIAL_PARAMETERS)
    return has_scan


@cache
def get_standard_tables() -> dict[int, bytes]:
    """Return the Huffman tables that libjpeg supplies where a file omits them, as Motion JPEG frames do."""
    return read_header(memoryview(simplejpeg.encode_jpeg(np.zeros((8, 8, 3), np.uint8)))).huffman_tables


def _unpack_file_tail(tail: bytes) -> tuple[int, ...]:
    """Unpack a `tail` that is shorter than SEGMENT_HEADER. It must contain the end marker."""
    if markers.END_MARKER not in tail:
        raise CorruptError(TRUNCATED_HEADER_MESSAGE)
    return SEGMENT_HEADER.unpack(tail.ljust(SEGMENT_HEADER.size, b"\0"))


def _read_metadata_segment(header: Header, marker: int, body: memoryview) -> None:
    if marker > markers.LAST_APPLICATION and marker != markers.COMMENT:
        raise CorruptError(f"the header holds the unknown marker 0x{marker:02X}")
    header.metadata.append((marker, body))
    if marker == markers.JFIF and len(body) >= 14 and body[:5] == b"JFIF\0":
        header.has_jfif = True
        if body[5] != 1:
            header.add_anomaly(f"the unknown JFIF version {body[5]}.{body[6]:02}")
    elif marker == markers.ADOBE and len(body) >= 12 and body[:5] == b"Adobe":
        header.adobe_transform = body[11]


def _read_coding_segment(header: Header, marker: int, body: bytes) -> None:
    if marker == markers.HUFFMAN_TABLES:
        header.huffman_tables.update(parse_huffman_tables(body))
    elif marker == markers.QUANTIZATION_TABLES:
        header.dc_quantizers.update(parse_dc_quantizers(body))
    elif marker in markers.FRAMES:
        if header.frame_marker or len(body) < 6:
            raise CorruptError("the frame header is repeated or too short")
        header.frame_marker = marker
        header.precision, header.height, header.width = struct.unpack_from(">BHH", body)
        header.components = parse_components(body[5:])
    elif marker == markers.RESTART_INTERVAL and len(body) == 2:
        header.restart_interval = int.from_bytes(body)
    elif not (
        marker == markers.LINE_COUNT or (marker == markers.ARITHMETIC_CONDITIONING and is_valid_conditioning(body))
    ):
        raise CorruptError(f"the header holds an invalid segment 0x{marker:02X}")


def _check_frame(header: Header) -> None:
    if not header.frame_marker:
        raise CorruptError("the scan comes before any frame header")
    if not header.width or not header.height:
        raise CorruptError(f"the header gives a size of {header.width}x{header.height}")
    known_transforms = (None, 0, 2) if len(header.components) == 4 else (None, 0, 1)
    if len(header.components) > 1 and header.adobe_transform not in known_transforms:
        header.add_anomaly(f"the unknown Adobe color transform {header.adobe_transform}")


def _check_color_profile(header: Header) -> None:
    """Add an anomaly if the chunks of the ICC profile are inconsistent. The reference decoders ignore such a profile.

    Each chunk starts with its sequence number and the chunk count.
    """
    chunks = [
        body[12:] for marker, body in header.metadata if marker == markers.ICC_OR_MPF and body[:12] == ICC_SIGNATURE
    ]
    if chunks:
        numbering = sorted(tuple(chunk[:2]) for chunk in chunks)
        expected = [(index + 1, len(chunks)) for index in range(len(chunks))]
        if numbering != expected or max(map(len, chunks)) <= 2:
            header.add_anomaly("a color profile with missing or misnumbered parts")
