import pytest


@pytest.fixture
def anyio_backend():
    """Tests marked `anyio` are coroutines, which run on asyncio as the daemon does."""
    return "asyncio"
