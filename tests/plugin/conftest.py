import sys
import textwrap
import uuid
from contextlib import ExitStack

import pytest

from tarry_ops.testing import Pipeline
from tests.plugin.sending import URL


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def start(options="", body="pass", *, above="", kind="async def"):
        name = f"m{uuid.uuid4().hex}"
        (tmp_path / "tarry.toml").write_text(
            f'automations = ["{name}"]\n[sources.shop]\nprovider = "standard"\nsecret_env = "S"\n'
            'entity = "about"'
        )
        (tmp_path / f"{name}.py").write_text(
            f"from tarry import *\nURL = {URL!r}\n@resource\ndef pool(): yield 'real'\n"
            f"{textwrap.dedent(above)}\n"
            f"@automation(source='shop', types='x', {options})\n"
            f"{kind} act(event, ctx):\n{textwrap.indent(textwrap.dedent(body), '    ')}"
        )
        pipeline = stack.enter_context(Pipeline(tmp_path / "tarry.toml"))
        pipeline.began, pipeline.module = pipeline.now, sys.modules[name]
        return pipeline

    with ExitStack() as stack:
        yield start
