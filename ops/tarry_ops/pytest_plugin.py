"""The `pipeline` fixture. pytest loads this in every run, so it imports the rest on use."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tarry_ops.testing import Pipeline


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        "tarry_config", "The settings file. Default: the nearest tarry.toml above a test."
    )


@pytest.fixture
def pipeline(request: pytest.FixtureRequest) -> Iterator["Pipeline"]:
    """Runs the project's automations through Tarry's worker logic, on a clock that you move."""
    from tarry_ops.testing import Pipeline

    nearby = (folder / "tarry.toml" for folder in request.path.parents)
    config = next((path for path in nearby if path.is_file()), None)
    if named := request.config.getini("tarry_config"):
        config = request.config.rootpath / named
    with Pipeline(config) as started:
        yield started
