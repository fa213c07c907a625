"""This package turns the local engine's state into the replies that clients read."""
