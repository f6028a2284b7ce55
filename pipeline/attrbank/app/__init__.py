"""The two servers: the teaching page, and a model over HTTP."""
