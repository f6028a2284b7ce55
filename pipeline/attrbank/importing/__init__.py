"""`bank import`: features from any model as a bank. No torch."""
