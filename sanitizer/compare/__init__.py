"""The compare stage: applies the rules that need more than one sample."""
