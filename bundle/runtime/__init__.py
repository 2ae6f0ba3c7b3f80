"""Runs a bundle with onnxruntime, on the CPU or CUDA.

On CUDA, where no real GPU has run this code:
- A model never falls back to the CPU, as onnxruntime quietly does for a missing library, an
  unusable driver or an unsupported node. Only integer nodes that compute shapes may stay there.
- A batch is padded to one of a few shapes, and is one replay of a CUDA graph. Only the outputs that
  are needed are copied back.
- The check for unusual rows is part of that graph.
- Rows that vary in length are captured only if padding changes no answer.
- Any other shape, and a request for gates by position, runs uncaptured. That takes a second
  session, with a second copy of the weights.

`devices` chooses the device, `sessions` has the shapes, and `loader` has the order of capturing and
probing, and what it falls back to.
"""
