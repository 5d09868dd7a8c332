"""Building tar archives in memory."""

import io
import tarfile


def create_tar(members, tar_format=tarfile.PAX_FORMAT):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tar_format) as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            member.mtime = 1.5
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def get_member_offset(data, name):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return archive.getmember(name).offset
