"""This package reads the files that people write: job files, item lists and settings."""
