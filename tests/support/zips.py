"""Building zips, including those that `zipfile` refuses to write."""

import io
import zipfile


def create_zip(members, method=zipfile.ZIP_DEFLATED):
    """Return a zip of `members`, which maps names or `ZipInfo`s to contents."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name) if isinstance(name, str) else name, content, method)
    return buffer.getvalue()


def read_tree(root, prefix=""):
    return {f"{prefix}{path.relative_to(root)}": path.read_bytes() for path in root.rglob("*") if path.is_file()}


def damage_member(content, name):
    """Return the zip `content` with one byte inverted in the middle of the data of the member `name`."""
    entry = zipfile.ZipFile(io.BytesIO(content)).getinfo(name)
    offset = entry.header_offset + 30 + len(name.encode()) + entry.compress_size // 2
    return content[:offset] + bytes([content[offset] ^ 0xFF]) + content[offset + 1 :]


def patch_directory(content, field_offset, value):
    """Return the zip `content` with `value` written at `field_offset` of its first central directory entry."""
    offset = content.index(b"PK\x01\x02") + field_offset
    return content[:offset] + value + content[offset + len(value) :]
