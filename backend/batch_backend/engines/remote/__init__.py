"""This package holds what all remote engines share: a mirror of their jobs, polling, logs and actions."""

NOTIFY_MARKER = "notify"
"""A file of this name is in an engine's folder while some job's `notify` command is yet to be run."""
