"""Build the property file: the summary, plus values that a SageMaker pipeline cannot compute from it."""

from typing import Any

from sanitizer.export import export
from sanitizer.progress import ProgressReporter
from sanitizer.storage import paths
from sanitizer.storage.output import OutputDirectory
from sanitizer.summary import Summary

MANIFEST_EXTENSION = ".manifest"


def build_properties(summary: Summary, out: str, export_to: str | None, progress: ProgressReporter) -> dict[str, Any]:
    """Return the properties. If the run passed and `export_to` is set, first export its training manifests."""
    output = OutputDirectory(out)
    manifests = {}
    if export_to and summary["passed"]:
        # Each run has its own directory, so that the next export changes no file that a training job is reading.
        destination = paths.join(paths.make_absolute(export_to), summary["run_id"])
        names = export(out, "sagemaker", destination, run_id=summary["run_id"], progress=progress)["documents"]
        manifests = {
            name.removesuffix(MANIFEST_EXTENSION): paths.join(destination, name)
            for name in names
            if name.endswith(MANIFEST_EXTENSION)
        }
    return {
        **summary,
        "num_classes": len(summary["classes"]),
        "uris": {name: output.get_path(relative) for name, relative in summary["outputs"].items()},
        "training_manifests": manifests,
    }
