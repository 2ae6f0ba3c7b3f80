"""Compares a graph with its float64 reference, layer by layer and end to end."""
