"""The source code of plug-ins."""

TOO_WIDE = '''\
import pyarrow.compute as pc
import sanitizer

@sanitizer.rule("too-wide", action="quarantine")
def check_too_wide(samples):
    """The image is over 1,000 px wide."""
    return pc.greater(samples["width"], 1000)
'''
