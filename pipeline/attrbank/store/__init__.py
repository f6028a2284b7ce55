"""Results on disk: manifests, verified reading, the cache and the choice of an upstream result."""
