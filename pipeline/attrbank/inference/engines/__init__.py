"""Engines turn pixels into logits."""
