"""Makes a bundle's ONNX graphs: converts a module, and rewrites the result one pass at a time."""
