"""A PyTorch module or an ONNX graph as one kind of program, whose dataflow can be traced."""
