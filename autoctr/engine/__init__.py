"""Scores plain Python values with a compiled graph. It needs only NumPy and ONNX Runtime."""
