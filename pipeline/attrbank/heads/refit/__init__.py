"""Linear classifiers from label-balanced draws."""
