"""A policy as an ONNX model, from raw observations to the env's actions."""
