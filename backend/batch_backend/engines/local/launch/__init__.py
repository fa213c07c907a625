"""This package is the daemon's side of starting tasks: it keeps a runner and writes its orders."""
