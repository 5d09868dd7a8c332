"""The measure stage: reads the files of each shard and caches their facts. It applies no rule or threshold."""
