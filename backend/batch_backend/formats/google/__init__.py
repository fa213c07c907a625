"""This package reads Google Batch v1 job files, and writes JSON as Google's API does."""
