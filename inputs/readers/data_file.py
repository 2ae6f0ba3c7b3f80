"""The old name of `ExampleReader`, until its last user has moved."""

from .dataset import ExampleReader

Source = ExampleReader
