"""Metrics, thresholds and intervals: arrays in, numbers out. No torch."""
