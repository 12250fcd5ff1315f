"""Times as senders write them."""

import re
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NUMBER = re.compile(r"[0-9]{9,19}(\.[0-9]+)?")
_ZONE_GAP = re.compile(r" (?=[Z+-])")
_END_OF_9999 = 253_402_300_800_000_000
# The upper bound of a count of each unit. Every range runs from 1973 to the year 5138.
_MICROS_PER_UNIT = ((10**11, 10**6), (10**14, 1000), (10**17, 1), (10**20, 0.001))


def read_micros(value: object, *, assume_utc: bool = False) -> int | None:
    """Microseconds since the epoch, from Unix time in any unit, ISO 8601 or RFC 2822.

    A time without a zone gives None: guessing the zone could end a grace period hours early.
    """
    if isinstance(value, str):
        text = value.strip()
        if len(text) > 64:
            return None
        if not _NUMBER.fullmatch(text):
            return _from_text(text, assume_utc)
        value = float(text) if "." in text else int(text)
    if isinstance(value, int | float) and value >= 10**8:
        for bound, micros in _MICROS_PER_UNIT:
            if value < bound:
                return round(value * micros)
    return None


def _from_text(text: str, assume_utc: bool) -> int | None:
    try:
        try:
            moment = datetime.fromisoformat(_ZONE_GAP.sub("", text.upper().replace("UTC", "Z")))
        except ValueError:
            moment = parsedate_to_datetime(text.replace("-0000", "+0000"))
    except (ValueError, OverflowError, IndexError):
        return None
    if moment.tzinfo is None:
        if not assume_utc:
            return None
        moment = moment.replace(tzinfo=UTC)
    micros = (moment - _EPOCH) // _MICROSECOND
    # Zero values, such as Go's year 1, stand for no time at all.
    return micros if 0 < micros < _END_OF_9999 else None
