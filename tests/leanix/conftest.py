import sys
import time
from contextlib import ExitStack
from types import ModuleType

import pytest

from examples.leanix.simulator.api import Api
from examples.leanix.simulator.workspace import Workspace
from tarry_ops.testing import Pipeline
from tests.leanix.wiring import API_TOKEN, SETTINGS, answer_from


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    monkeypatch.setenv("LEANIX_API_TOKEN", API_TOKEN)
    monkeypatch.setenv("LEANIX_AUTHORIZATION", "Bearer abc")


@pytest.fixture
def api():
    return Api(Workspace(time.time), API_TOKEN)


@pytest.fixture
def start(api, tmp_path, monkeypatch):
    """Makes a pipeline of these automations, whose source `leanix` is the simulator."""

    def start(*automations, toml=SETTINGS):
        module = ModuleType("under_test")
        vars(module).update({each.name: each for each in automations})
        monkeypatch.setitem(sys.modules, module.__name__, module)
        (tmp_path / "tarry.toml").write_text(f'automations = ["under_test"]\n{toml}')
        pipeline = stack.enter_context(Pipeline(tmp_path / "tarry.toml"))
        pipeline.http.route("POST", "https://example.leanix.net/*", answer_from(api))
        return pipeline

    with ExitStack() as stack:
        yield start
