"""This package reads HTCondor's submit files and DAGs, and handles its rescue files and event logs."""
