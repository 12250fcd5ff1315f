"""The one set of selectors that every operation takes."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from datetime import time as time_of_day
from typing import Any, get_args

from msgspec import Struct, structs
from sqlalchemy import ColumnElement, case, func, or_

from tarry.automations import glob_matcher
from tarry.errors import TarryError
from tarry.records import DeadLetter, Envelope, event_id_of, event_key
from tarry.senders.times import read_micros
from tarry.units import seconds
from tarry_ops.operations.deployment import Deployment, moment
from tarry_processors.scheduling.rows import OPEN, Status
from tarry_processors.store import tables

STATUSES: tuple[str, ...] = get_args(Status)
SETTLED = ("processed", "dead", "cancelled")
_runs = tables.runs.c


class Selection(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An event must pass every selector that is given, by any one of that selector's values."""

    automations: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    # With * and ? as wildcards.
    types: tuple[str, ...] = ()
    entities: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    statuses: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()
    # A part of the error's text, in any letter case, with * as a wildcard.
    error: str | None = None
    versions: tuple[str, ...] = ()
    # "After" includes the moment itself, and "before" does not.
    received_after: datetime | None = None
    received_before: datetime | None = None
    ran_after: datetime | None = None
    ran_before: datetime | None = None

    def __post_init__(self) -> None:
        if unknown := set(self.statuses).difference(STATUSES):
            raise TarryError(f"There is no status {min(unknown)!r}. Use: {', '.join(STATUSES)}.")
        texts = [text for value in structs.astuple(self) for text in _texts(value)]
        if any(re.search("[\0\ud800-\udfff]", text) for text in texts):
            raise TarryError("A selector holds a NUL or is not UTF-8. Type it again.")
        if self.error == "":
            # As from an unset shell variable. It would select every error.
            raise TarryError("The error to look for is empty. Give some text, or leave it out.")
        spans = (self.received_after, self.received_before), (self.ran_after, self.ran_before)
        for after, before in spans:
            if after and before and after >= before:
                raise TarryError(
                    f"No time is both after {after.isoformat()} and before {before.isoformat()}. "
                    "Swap them, or add the dates."
                )

    def __str__(self) -> str:
        given = {name: value for name, value in structs.asdict(self).items() if value}
        parts = [
            f"{name}={value.isoformat() if isinstance(value, datetime) else _quoted(value)}"
            for name, value in given.items()
        ]
        return " ".join(parts) or "everything"

    @property
    def needs_row(self) -> bool:
        """Whether it asks about a run, which an event that was never read has not had."""
        of_run = (self.statuses, self.causes, self.error, self.versions)
        return any((*of_run, self.ran_after, self.ran_before))

    @property
    def is_narrow(self) -> bool:
        """Whether an index other than the one on time finds its rows."""
        unsettled = self.statuses and (set(self.statuses) <= OPEN or self.statuses == ("dead",))
        return bool(self.ids or self.entities or unsettled)

    def within(self, *statuses: str) -> "Selection":
        """Narrowed to the statuses that an operation applies to."""
        if outside := set(self.statuses).difference(statuses):
            raise TarryError(
                f"This applies to events that are {' or '.join(sorted(statuses))}, so the status "
                f"{min(outside)!r} would select nothing. Leave it out."
            )
        return structs.replace(self, statuses=self.statuses or statuses)

    def conditions(self, deployment: Deployment) -> list[ColumnElement[bool]]:
        """On tarry_runs."""
        return list(self._conditions(deployment))

    def keys(self, deployment: Deployment) -> list[str]:
        """Each ID under each source that it could be from."""
        read = (s for a in deployment.automations().values() for s in a.options["sources"])
        sources = self.sources or {*deployment.settings.sources, *read, "unknown"}
        return [event_key(source, id) for source in sorted(sources) for id in self.ids]

    def globs(self) -> tuple[str, ...]:
        """The types, for fnmatch and SQLite, which would take a bracket for a set."""
        return tuple(kind.replace("[", "[[]") for kind in self.types)

    def envelope_test(self) -> Callable[[Envelope], bool]:
        """For events in the log. It leaves out `automations` and whatever needs a row."""
        after, before = _span(self.received_after, self.received_before)
        wanted, ids = glob_matcher(self.globs() or ("*",)), set(self.ids)
        return lambda envelope: (
            after <= envelope.received_at < before
            and (not self.sources or envelope.source in self.sources)
            and (not self.entities or envelope.entity in self.entities)
            and (not ids or event_id_of(envelope.key) in ids)
            and wanted(envelope.type)
        )

    def has_stray(self, letter: DeadLetter) -> bool:
        if self.automations or self.types or self.entities or self.versions:
            return False
        spans = (self.received_after, self.received_before), (self.ran_after, self.ran_before)
        pattern = f"*{self.error or ''}*".lower().replace("[", "[[]").replace("?", "[?]")
        return (
            (not self.statuses or "dead" in self.statuses)
            and (not self.sources or letter.source in self.sources)
            and (not self.ids or letter.id in self.ids)
            and (not self.causes or letter.cause in self.causes)
            and all(start <= letter.died_at < end for start, end in (_span(*s) for s in spans))
            and (self.error is None or glob_matcher((pattern,))(letter.error.lower()))
        )

    def _conditions(self, deployment: Deployment) -> Iterator[ColumnElement[bool]]:
        if self.automations:
            yield _runs.automation.in_(deployment.automations(self.automations))
        if self.ids:
            yield deployment.among(_runs.key, self.keys(deployment))
        exact = {
            _runs.source: self.sources,
            _runs.entity: self.entities,
            _runs.cause: self.causes,
            _runs.version: self.versions,
        }
        yield from (column.in_(values) for column, values in exact.items() if values)
        if self.statuses:
            yield tables.IS_DEAD if self.statuses == ("dead",) else _runs.status.in_(self.statuses)
        if self.statuses and set(self.statuses) <= OPEN:
            yield _runs.line.is_not(None)
        if self.types and deployment.store.dialect.is_postgres:
            likes = (_like(kind).replace("?", "_") for kind in self.types)
            yield or_(*(_runs.type.like(like, escape="/") for like in likes))
        elif self.types:
            yield or_(*(_runs.type.bool_op("GLOB")(glob) for glob in self.globs()))
        if self.error:
            yield _runs.error.ilike(f"%{_like(self.error)}%", escape="/")
        spans = {
            _runs.received_at: (self.received_after, self.received_before),
            _runs.ran_at: (self.ran_after, self.ran_before),
        }
        for column, (after, before) in spans.items():
            if after:
                yield column >= after.timestamp()
            if before and column is _runs.ran_at:
                # An imported or cancelled event was settled without a run.
                settled_at = case((_runs.line.is_(None), _runs.received_at))
                yield func.coalesce(column, settled_at) < before.timestamp()
            elif before:
                yield column < before.timestamp()


def read_time(text: str) -> datetime:
    """ "2h" is two hours ago, and "01:00" the last one. Without a zone, it is this machine's."""
    text = text.strip()
    with suppress(ValueError):
        return moment(time.time() - seconds(text.lower().removesuffix("ago")))
    with suppress(ValueError):
        if re.match(r"\d\d?:\d\d", text):
            clock = time_of_day.fromisoformat(re.sub(r"^(\d):", r"0\1:", text.upper()))
            now = datetime.now(clock.tzinfo)
            today = datetime.combine(now, clock)
            return (today if today <= now else today - timedelta(days=1)).astimezone(UTC)
    if (micros := read_micros(text)) is not None:
        return moment(micros / 1e6)
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text.upper()).astimezone(UTC)
    raise TarryError(
        f"{text!r} is not a time. Write 2h (two hours ago), 01:30, 2026-03-31 or "
        "2026-03-31T01:30:00Z."
    )


def _texts(value: Any) -> tuple[str, ...]:
    return value if isinstance(value, tuple) else (value,) if isinstance(value, str) else ()


def _quoted(value: str | tuple[str, ...]) -> str:
    return ",".join(map(repr, _texts(value)))


def _span(after: datetime | None, before: datetime | None) -> tuple[float, float]:
    return after.timestamp() if after else 0.0, before.timestamp() if before else float("inf")


def _like(glob: str) -> str:
    return re.sub("[/%_]", r"/\g<0>", glob).replace("*", "%")
