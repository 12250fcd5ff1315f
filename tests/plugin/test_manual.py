"""The examples of docs/automations.md and the README."""

import re
import subprocess
import sys
from pathlib import Path

from tarry_ops.testing import Pipeline

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/automations.md"
SETTINGS = """
automations = ["automations", "accounts"]

[sources.shop]
provider = "standard"
secret_env = "A_SECRET_THAT_TESTS_NEED_NOT_HAVE"
entity = "data.order_id"
"""


def test_the_examples_pass_without_kafka_java_or_secrets(tmp_path):
    (tmp_path / "tarry.toml").write_text(SETTINGS)
    for name, source in re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        (tmp_path / name).write_text(source)

    command = [sys.executable, "-m", "pytest", "-q"]
    result = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True)

    assert "4 passed" in result.stdout, result.stdout + result.stderr


def test_the_readmes_example_does_what_it_says(tmp_path):
    (tmp_path / "tarry.toml").write_text(SETTINGS.replace('"automations", "accounts"', '"readme"'))
    [source] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "readme.py").write_text(source)

    with Pipeline(tmp_path / "tarry.toml") as pipeline:
        pipeline.http.reply("POST", "https://shipping.example/labels")
        for id, kind in (("a", "paid"), ("a", "paid"), ("b", "edited"), ("c", "edited")):
            pipeline.send("shop", id=id, type=f"order.{kind}", entity="1042")
        pipeline.advance("10m")

    assert [call.json() for call in pipeline.http.calls] == [{"order": "1042"}]
    assert [(len(run.burst), run.error) for run in pipeline.runs] == [(1, None), (2, None)]
