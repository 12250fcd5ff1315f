import pytest

from tests.operations.operating import Operator


@pytest.fixture
def tarry(running):
    """Each module has a project called `running`."""
    return Operator(running)
