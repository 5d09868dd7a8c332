"""The publish stage: write a run's tables and summary, evaluate the gates, and commit the run atomically."""
