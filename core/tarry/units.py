"""Durations and rates as people write them."""

import re
from datetime import timedelta

Duration = str | timedelta

_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_PART = r"(\d{1,12}(?:\.\d+)?)\s*(ms|s|m|h|d)\s*"
_LONGEST = 100 * 365 * 86400.0


def seconds(duration: object) -> float:
    """Read "250ms", "10m", "1h30m" or a timedelta."""
    if isinstance(duration, timedelta):
        total = duration.total_seconds()
    elif isinstance(duration, str) and re.fullmatch(f"(?:{_PART})+", duration.strip().lower()):
        total = sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_PART, duration.lower()))
    else:
        raise ValueError(
            f'{duration!r} is not a duration. Write a number with a unit, such as "250ms", '
            '"30s", "10m", "2h" or "7d".'
        )
    if not 0 <= total <= _LONGEST:
        raise ValueError(f"{duration!r} is out of range. Use a duration from 0 to 100 years.")
    return total


def interval_of(rate: object) -> float:
    """The seconds between two events at a rate such as "300/m" or "10/5s"."""
    match = re.fullmatch(r"\s*([1-9]\d*)\s*/\s*(\d*)\s*([smhd])\s*", str(rate).lower())
    if match is None or not (period := seconds(f"{match[2] or 1}{match[3]}")):
        raise ValueError(f'{rate!r} is not a rate. Write a count per period, such as "300/m".')
    return period / int(match[1])


def spoken(span: float) -> str:
    """A span of seconds in its two largest units, such as "1h 5m"."""
    if span < 1:
        return f"{span * 1000:.0f}ms"
    minutes, secs = divmod(round(span), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (secs, "s")]
    first = next(i for i, (count, _) in enumerate(parts) if count)
    return " ".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)
