"""Compares a graph with its float64 reference, layer by layer and end to end.

It is not called `verify`, which is the name of the public function.
"""
