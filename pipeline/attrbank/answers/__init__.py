"""The answers file: what people said, which is all that cannot be computed again. No torch."""
