"""Regions of numeric ops, translated to ONNX and run in ONNX Runtime."""
