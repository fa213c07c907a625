"""This package turns the options of a job into a submission, for commands, dashboard and Python alike."""
