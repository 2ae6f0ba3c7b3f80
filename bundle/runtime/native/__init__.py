"""The fused operator, HighwayStack: its C and CUDA sources, and what loads them."""
