"""Terminal output: the colors and the Rich console."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


STATUS_COLORS = {"clean": "green", "quarantined": "red", "unverified": "magenta"}
ACTION_COLORS = {"quarantine": "red", "fix": "cyan", "warn": "yellow", "ignore": "dim"}
REDIRECTED_WIDTH = 200


def create_console(stderr: bool = False) -> "Console":
    """Return a console that prints text literally, without interpreting markup or emoji codes."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else REDIRECTED_WIDTH
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True, width=width)
