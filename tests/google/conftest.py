"""Google's libraries probe a metadata address by default, so no test in this folder can reach a network."""

import pytest


@pytest.fixture(autouse=True)
def _always_on_loopback(loopback_only):
    """Run every test of this folder in a network that has only loopback."""
