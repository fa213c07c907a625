"""This package holds what all remote engines share: a mirror of their jobs, polling, logs and actions."""
