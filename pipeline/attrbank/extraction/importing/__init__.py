"""Features from any model as a bank. No torch."""
