"""Making banks: stage 2, and features from other models."""
