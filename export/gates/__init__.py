"""Finds the highway layers in a program, and reads what they compute."""
