"""Opens a checkpoint, a factory, a module or an ONNX file, with rows to run it on."""
