"""Linux namespaces, for a test that needs mounts, a network or a process table to itself."""

import shutil
import subprocess

import pytest


def build_unshare_command(*options):
    """Return the `unshare` command prefix for `options`. Skip the test where it is not permitted."""
    command = ["unshare", "--map-root-user", *options]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip(f"needs {' '.join(command)}")
    return command
