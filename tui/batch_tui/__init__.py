"""This package is the user interface: the commands and the dashboard."""
