"""SageMaker Ground Truth and augmented manifests."""

from sanitizer.formats.sagemaker.reader import FORMAT

__all__ = ["FORMAT"]
