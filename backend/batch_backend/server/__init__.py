"""This package is the daemon: its routes and its life cycle."""
