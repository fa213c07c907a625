"""This package defines specs, states, explanations and replies. They are plain data, and do no I/O."""
