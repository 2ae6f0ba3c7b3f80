"""Builds a bundle from a graph, gives it a manifest, a probe and its accuracy, and writes it."""
