"""The fused operator, HighwayStack: its C and CUDA sources, and what loads them.

A 50-layer network is about 350 onnxruntime nodes, and a small batch spends most of its time between
them. The operator runs consecutive dense highway layers as one node. It does not build on Windows.

stack.h defines it, and operator.c gives it to onnxruntime.

On the CPU, cpu_kernel.h takes a block of rows through every layer while it is in cache.
Gates that nobody asked for are not written, and a large batch is split among onnxruntime's threads.
From the same x, a row gets the same y, T and means in any batch, bit for bit.

On CUDA, stack.cu runs the stack in one launch, which is captured with the rest of the graph.
Its block sizes have not been tuned on a GPU.
There is no fallback from an error that corrupts the whole context, such as an illegal address.
"""
