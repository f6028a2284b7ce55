"""Ranking the rows of a predictions file by a description, with no model."""
