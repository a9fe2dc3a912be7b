"""Compiles a `ScoringPlan` to one ONNX graph, whose inputs are the log's own columns."""
