from .terminal import ShowProgress, show_progress  # noqa: F401
