"""Classifiers fitted from a bank. No torch."""
