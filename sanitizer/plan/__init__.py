"""The planning stage, which runs on the driver: it lists a source and divides its samples into shards."""
