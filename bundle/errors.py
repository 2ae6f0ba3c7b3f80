"""The error for a model that gave a wrong answer."""


class CheckError(Exception):
    """A numerical check failed, so the model must not be shipped or served."""
