"""The validate stage: turns facts into findings and fixed boxes by applying the sample rules. It reads no image."""
