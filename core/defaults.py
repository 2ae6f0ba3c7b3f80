"""Defaults that the command line shows in its help, which must not wait for numpy."""

DEFAULT_MAX_LENGTH = 512
