"""This package is the local engine's SQLite database. Only the daemon opens it, from one thread.

`store.Store` is the way in, and `migrations/` defines the tables.
"""
