"""The command line with small shards, sending itself a signal at a chosen audit event.

    python -m tests.support.signal_injection SIGNAL EVENT PATTERN NTH run ...

The signal is sent just before the NTH audit event EVENT, such as os.rename, whose path matches PATTERN.
The event `progress` occurs whenever a stage advances, and has the name of the stage in place of a path.
"""

import itertools
import os
import re
import signal
import sys

from sanitizer.cli import main, progress
from tests.support.shards import use_small_shards

if __name__ == "__main__":
    name, event, pattern, occurrence = sys.argv[1:5]
    del sys.argv[1:5]
    match_counter = itertools.count(1)

    def check_event(event_name, arguments):
        if (
            event_name == event
            and any(re.search(pattern, str(path)) for path in arguments)
            and next(match_counter) == int(occurrence)
        ):
            os.kill(os.getpid(), signal.Signals[name])

    progress._LogProgress.advance = lambda reporter, _: sys.audit("progress", reporter.stage)
    use_small_shards()
    sys.addaudithook(check_event)
    main()
