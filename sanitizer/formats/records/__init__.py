"""What the formats share whose containers hold one sample in each record: Hugging Face Parquet and TFRecord."""
