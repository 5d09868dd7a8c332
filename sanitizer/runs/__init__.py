"""Read, compare and prune the published runs of an output directory."""
