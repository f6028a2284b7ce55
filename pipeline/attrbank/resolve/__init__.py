"""Which result a request means. No other package searches the cache."""
