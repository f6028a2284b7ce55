"""An export as an ONNX graph: tracing it, and quantising it."""
