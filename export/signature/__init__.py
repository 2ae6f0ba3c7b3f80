"""Finds what a source takes: its inputs, their ids and padding, and the lengths it runs at."""
