"""Runs a bundle with onnxruntime, on the CPU or CUDA."""
