"""The handlers of fact_sheets.py, once for each source of set_ups.toml."""

import os
from datetime import timedelta

import fact_sheets

from tarry import automation

_SPEED = float(os.environ.get("SIMULATOR_SPEED", "1"))


def _declare(source: str) -> None:
    for model in (fact_sheets.enrich, fact_sheets.classify, fact_sheets.single_owner):
        name = f"{source}_{model.name}"
        waits = source == "quiet" and model.quiet
        globals()[name] = automation(
            name=name,
            source=source,
            types=model.types,
            when=model.when,
            quiet=timedelta(seconds=model.quiet / _SPEED) if waits else None,
        )(model.handler)


for _source in ("instant", "deferral", "quiet"):
    _declare(_source)
