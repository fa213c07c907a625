"""This package is the engine for this machine. It joins the scheduler, the store and the runner."""
