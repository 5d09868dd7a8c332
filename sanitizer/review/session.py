"""The run that the page shows. It is replaced when OUT gets a newer one."""

import threading
from typing import TYPE_CHECKING

from sanitizer.review.index import SampleIndex
from sanitizer.runs.tables import open_run
from sanitizer.storage import reset_stores

if TYPE_CHECKING:
    from sanitizer.report.sample_figure import SampleRenderer


class ReviewSession:
    def __init__(self, out: str) -> None:
        self.index = SampleIndex(open_run(out))
        self._renderer: SampleRenderer | None = None
        self._index_lock = threading.Lock()
        self._renderer_lock = threading.Lock()

    def refresh_index(self) -> SampleIndex:
        """Return the index of the newest run. One that failed to load is loaded again."""
        with self._index_lock:
            run = open_run(self.index.run.output.root)
            if run.summary != self.index.run.summary or self.index.has_failed:
                reset_stores()  # the cached directory of a zip is that of the earlier run
                self.index = SampleIndex(run)
            return self.index

    def get_renderer(self) -> "SampleRenderer":
        """Return the renderer of the current run. It is imported here, so that the first page does not wait for it."""
        from sanitizer.report.sample_figure import SampleRenderer

        with self._renderer_lock:
            summary = self.index.run.summary
            if not self._renderer or self._renderer.summary is not summary:
                if self._renderer:
                    self._renderer.close()
                self._renderer = SampleRenderer(summary)
            return self._renderer
