"""This package is the scheduler and daemon behind batch-tui. Its public API is `client` and `futures`."""

__version__ = "0.2.0"
