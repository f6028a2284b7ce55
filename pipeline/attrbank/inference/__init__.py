"""Exports and prediction."""
