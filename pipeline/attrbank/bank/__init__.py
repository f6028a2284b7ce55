"""The bank format: its plan, writer, reader and sampler. No torch."""
