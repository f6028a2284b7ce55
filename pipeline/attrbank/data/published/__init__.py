"""Readers of published data sets, and the synthetic demo."""
