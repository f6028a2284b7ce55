"""All that is fitted from a bank. No torch."""
