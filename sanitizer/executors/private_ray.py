"""Environment variables that stop a Ray cluster started by this program from contacting external hosts.

Even with usage statistics disabled, Ray queries cloud metadata hosts unless the home directory contains
`ray_bootstrap_config.yaml`, and a cluster still posts one report.
"""

import os
import secrets
import site
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_AUTH_TOKEN = secrets.token_hex(32)  # one for the process, because Ray keeps the first token that it reads


def create_offline_environment(home_directory: Path) -> dict[str, str]:
    """Write the bootstrap file into `home_directory`, and return variables that disable reports and require a token."""
    (home_directory / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(home_directory),
        "PYTHONUSERBASE": site.getuserbase(),  # keeps packages from `pip install --user` importable under the new HOME
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://none",
        "RAY_AUTH_MODE": "token",
    }


def create_loopback_environment(home_directory: Path) -> dict[str, str]:
    """Return `create_offline_environment`, plus a token and the variable that binds Ray to the loopback interface."""
    return create_offline_environment(home_directory) | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, it also applies to Linux
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _AUTH_TOKEN,
    }


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables` in `os.environ`, and restore the previous values on exit."""
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
