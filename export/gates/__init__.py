"""Finding highway layers in a program, and reading what they compute."""
