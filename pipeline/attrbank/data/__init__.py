"""Data sets: readers that all return one type, splits and images. No torch."""
