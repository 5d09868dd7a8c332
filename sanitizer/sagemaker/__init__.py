"""Run as the entry point of a SageMaker Processing job."""
