"""Uses libjpeg-turbo in strict mode, for what the scan parsers lack: arithmetic and lossless coding, and pixels."""

import re
import struct
from dataclasses import replace

import simplejpeg

from sanitizer.decode.defects import CorruptError, UnsupportedError
from sanitizer.decode.fingerprint import GrayImage, select_cell_size
from sanitizer.decode.jpeg.header import Header, read_next_scan
from sanitizer.decode.jpeg.markers import ARITHMETIC, ARITHMETIC_PROGRESSIVE, END_MARKER, LOSSLESS
from sanitizer.decode.jpeg.progression import ScanTracker
from sanitizer.decode.jpeg.trailing_bytes import TrailingBytes

END_OF_SCAN_PATTERN = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")
EXTRANEOUS_BYTES_PATTERN = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
# An arithmetic decoder that runs out of data reads zeros without a warning, since encoders may omit trailing zeros.
# So zeros are appended to the data, and the number that it consumes is checked.
APPENDED_ZEROS = 256
MAX_OMITTED_ZEROS = 128


def decode_gray_image(data: memoryview, header: Header) -> GrayImage | None:
    """Decode a JPEG whose scans are known to be valid. Return None at a harmless warning or a rare sampling layout."""
    cell_side = select_cell_size(header.width, header.height)
    min_width = -(-header.width // cell_side)
    min_height = -(-header.height // cell_side)
    try:
        gray = simplejpeg.decode_jpeg(data, "gray", min_width=min_width, min_height=min_height, strict=True)
    except ValueError:
        return None
    return GrayImage(gray[..., 0].copy(), cell_side, cell_side)


def validate_with_libjpeg(data: memoryview, header: Header, trailing_bytes: TrailingBytes) -> None:
    """Raise `BadImageError` unless `data` is a valid arithmetic-coded or lossless JPEG. Update `trailing_bytes`."""
    if header.frame_marker not in (ARITHMETIC, ARITHMETIC_PROGRESSIVE, LOSSLESS):
        raise UnsupportedError(f"its frame type is 0x{header.frame_marker:02X}, which libjpeg cannot decode")
    end = _find_last_scan_end(data, header)
    # libjpeg reports only its first warning, so a harmless one would hide real damage.
    header_bytes = _build_conforming_header(header) if header.anomalies else bytes(data[: header.scan_offset])
    padded = header_bytes + data[header.scan_offset : end] + bytes(APPENDED_ZEROS) + END_MARKER
    unread_count = _count_unread_bytes(padded, header) - APPENDED_ZEROS
    if unread_count < -MAX_OMITTED_ZEROS:
        raise CorruptError("the compressed data runs out, so bytes were lost or changed")
    if unread_count > 0:
        trailing_bytes.add_bytes(bytes(data[end - unread_count : end]))


def _count_unread_bytes(data: bytes, header: Header) -> int:
    """Decode `data`, and return how many bytes before the end marker libjpeg did not consume."""
    try:
        simplejpeg.decode_jpeg(data, "gray" if len(header.components) == 1 else "rgb", strict=True)
    except ValueError as error:  # simplejpeg has no other error type, and no error codes
        message = str(error)
        if match := EXTRANEOUS_BYTES_PATTERN.search(message):
            return int(match[1])
        if "Insufficient memory" in message:
            raise MemoryError from error
        if "subsampling level" in message or "Unsupported" in message:
            raise UnsupportedError(f"libjpeg-turbo cannot check it: {message}") from error
        raise CorruptError(f"libjpeg-turbo reports: {message.removeprefix('Corrupt JPEG data: ')}") from error
    return 0


def _find_last_scan_end(data: memoryview, header: Header) -> int:
    """Return the offset of the marker after the last scan. Raise `CorruptError` if a scan is missing."""
    tracker = ScanTracker(header)
    current_header = replace(header, huffman_tables={}, dc_quantizers={}, metadata=[], coding_segments=[], anomalies=[])
    while match := END_OF_SCAN_PATTERN.search(data, current_header.scan_offset):
        tracker.add_scan(current_header.scan)
        if not read_next_scan(data, match.start(), current_header):
            tracker.require_complete()
            return match.start()
    raise CorruptError(f"the file is cut short: it ends in scan {tracker.scan_count + 1}, with no end marker")


def _build_conforming_header(header: Header) -> bytes:
    """Serialize `header` without its anomalies. An Adobe segment, which sets the color space, is its only metadata."""
    transform = 2 * bool(header.adobe_transform) if len(header.components) == 4 else header.starts_with_luma
    adobe_segment = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00" + bytes([transform])
    components = b"".join(bytes([component_id, dc << 4 | ac & 15]) for component_id, dc, ac in header.scan.components)
    scan_prefix = struct.pack(">HHB", 0xFFDA, len(components) + 6, len(header.scan.components))
    scan_segment = scan_prefix + components + header.scan.parameters
    return b"".join([b"\xff\xd8", adobe_segment, *header.coding_segments, scan_segment])
