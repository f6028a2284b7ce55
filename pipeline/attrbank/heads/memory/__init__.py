"""A head that also asks the most similar banked images."""
