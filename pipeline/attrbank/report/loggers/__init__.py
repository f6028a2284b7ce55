"""Experiment trackers: one file each, listed in tracking.py."""
