"""Backbone, projection and devices: the one way from images to features."""
