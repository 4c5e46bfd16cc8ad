"""A model applied to files, or written as ONNX."""
