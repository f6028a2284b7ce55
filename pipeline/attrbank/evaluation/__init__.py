"""Metrics, operating points and the report. No torch."""
