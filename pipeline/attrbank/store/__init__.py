"""Results on disk: their kinds, keys, manifests and checked reads."""
