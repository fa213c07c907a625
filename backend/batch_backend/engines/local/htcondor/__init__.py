"""This package is the part of the local engine that runs HTCondor's submit files and DAGs."""
