"""Metrics, thresholds and intervals: arrays in, figures out. No torch."""
