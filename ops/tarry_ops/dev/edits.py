"""Notices edits to a project."""

import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import watchfiles

_TICK_MS = 100


@dataclass(frozen=True)
class Edits:
    code: bool = False
    settings: bool = False


def watch(config: Path) -> Iterator[Edits]:
    """Yields several times a second, whether or not anything changed."""
    root = config.parent.resolve()
    # With a filter of its own, watchfiles would not yield while Kafka keeps writing to .tarry/.
    for changes in watchfiles.watch(
        root,
        watch_filter=None,
        debounce=300,
        rust_timeout=_TICK_MS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    ):
        paths = {Path(path) for _, path in changes}
        modules = [path for path in paths if _is_project_code(path.relative_to(root))]
        for module in modules:
            # Python trusts bytecode whose source has the same size and the same second.
            Path(importlib.util.cache_from_source(module)).unlink(missing_ok=True)
        yield Edits(bool(modules), bool(paths & {root / config.name, root / ".env"}))


def _is_project_code(path: Path) -> bool:
    foreign = any(part.startswith(".") or part == "site-packages" for part in path.parts)
    return path.suffix == ".py" and not foreign
