"""The scheduler, daemon and client behind batch-tui. The public Python API is `batch_backend.client`."""

__version__ = "0.1.1"
