"""Names the code that handled an event, so that a bad version's events can be found."""

import hashlib
import inspect
from pathlib import Path

from tarry.automations import Automation


def code_version(automation: Automation) -> str:
    """A digest of the file that defines the handler. `worker.code_version` overrides it."""
    module = inspect.getmodule(inspect.unwrap(automation.handler))
    path = Path(getattr(module, "__file__", None) or "")
    return hashlib.sha256(path.read_bytes()).hexdigest()[:8] if path.is_file() else "unknown"
