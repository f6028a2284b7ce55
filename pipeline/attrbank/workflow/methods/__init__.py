"""The values of `stage1.method`: how a model is made, and how it gives its bank."""
