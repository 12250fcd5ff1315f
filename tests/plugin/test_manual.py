"""The examples of docs/automations.md, run with pytest as a user would."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/automations.md"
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
