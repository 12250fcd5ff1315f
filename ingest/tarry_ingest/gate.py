"""Decides what one source's requests mean. It does no I/O."""

import math
import zlib
from functools import partial
from typing import Any

from tarry.config import Settings
from tarry.event import Event, micros
from tarry.payload import PayloadError
from tarry.records import DeadLetter, Record, event_record
from tarry.senders.messages import Reply, Request, Unauthentic
from tarry.senders.reader import Reader
from tarry.senders.secrets import load_keys, load_verify_token
from tarry.topics import Topics
from tarry_ingest.outcomes import Outcome, Outcomes, Refusal, refused

# The share of the sender's window that Tarry spends. The rest is for the network.
WINDOW_SHARE = 0.8
# A creation time further ahead than this is wrong, and waiting for it might never end.
CLOCK_SKEW = 5.0
# How far a stranger's gzip body may grow: by this factor, or to this size.
_UNTRUSTED_RATIO, _UNTRUSTED_SIZE = 100, 1024 * 1024

_ONLY_POST = refused(405, "method", "Only POST is accepted.", headers={"allow": "POST"})

# The reply to give once the records are durable, and the events among them.
Admission = tuple[Outcome, list[Record], list[Event]]


class Gate:
    def __init__(self, settings: Settings, source: str, outcomes: Outcomes) -> None:
        section = settings.sources[source]
        self.source = source
        self.sender = sender = section.sender
        self.url = section.public_url or f"/hooks/{source}"
        self.patience = sender.window * WINDOW_SHARE
        self.max_body = min(settings.max_body, sender.max_body or settings.max_body)
        self.keys = load_keys(settings, source)
        self._verify_token = load_verify_token(settings, source)
        self._defer = section.defer
        notice = partial(outcomes.warn, "field unusable", source)
        self._reader = Reader(source, sender, notice, own_entity=bool(section.entity))
        self._accepted = Outcome("accepted", sender.accepted)
        self._topics = Topics(settings.kafka.namespace)
        self._log = self._topics.events
        self._partitions = settings.kafka.partitions

    def admit(self, request: Request, now: float) -> Admission:
        sender = self.sender
        try:
            if sender.greeting and (reply := sender.greeting(request, self._verify_token)):
                return Outcome("handshake", reply), [], []
            if request.method != "POST":
                return _ONLY_POST, [], []
            if "content-encoding" in request.headers:
                key = self._verify_encoded(request, now)
            else:
                key = sender.scheme.verify(request, self.keys, now)
            data = self._reader.parse(request.body, request.headers.get("content-type", ""))
            if sender.challenge and (reply := sender.challenge(data, key.sign)):
                return Outcome("handshake", reply), [], []
            events = self._reader.events(request, data, micros(now))
        except Unauthentic as error:
            return refused(401, error.reason, str(error), "Not authenticated."), [], []
        except Refusal as refusal:
            return refusal.outcome, [], []
        except PayloadError as error:
            return self._dead_letter(request, str(error), now)
        if self._defer and (wait := retry_after(events, self._defer, now)):
            reply = Reply("The event is too recent.\n", 503, {"retry-after": str(wait)})
            return Outcome("deferred", reply), [], []
        return self._accepted, self.records(events), events

    def records(self, events: list[Event]) -> list[Record]:
        return [event_record(event, self._log, self._partitions) for event in events]

    def too_large(self) -> Outcome:
        return refused(413, "too_large", f"The body is over the limit of {self.max_body} bytes.")

    def _verify_encoded(self, request: Request, now: float) -> Any:
        """Verify, and inflate the body in place. Some sign before compressing, some after."""
        verify = partial(self.sender.scheme.verify, request, self.keys, now)
        encoding = request.headers["content-encoding"].lower()
        # Some senders put the character set here.
        if encoding in ("", "identity", "utf-8"):
            return verify()
        if encoding not in ("gzip", "x-gzip"):
            raise Refusal(refused(415, "encoding", "The only Content-Encoding accepted is gzip."))
        try:
            key = verify()
        except Unauthentic as error:
            if error.reason == "stale":
                raise
            allowed = max(_UNTRUSTED_SIZE, _UNTRUSTED_RATIO * len(request.body))
            try:
                request.body = _inflate(request.body, min(allowed, self.max_body))
            except PayloadError:
                raise error from None
            return verify()
        request.body = _inflate(request.body, self.max_body)
        return key

    def _dead_letter(self, request: Request, cause: str, now: float) -> Admission:
        event = self._reader.unparsed(request, micros(now))
        letter = DeadLetter(
            source=self.source,
            id=event.id,
            cause="unparseable",
            error=cause,
            died_at=now,
            record=event.encode(),
        )
        reply = self.sender.accepted if self.sender.blocks_on_error else Reply(f"{cause}\n", 400)
        outcome = Outcome("unparseable", reply, "unparseable", f"{cause} It is in the DLQ.")
        return outcome, [letter.to_record(self._topics)], []


def retry_after(events: list[Event], period: float, now: float) -> int:
    """Whole seconds until every event is old enough. One of unknown age does not wait."""
    times = [event.created_micros for event in events if event.created_micros is not None]
    newest = max((time for time in times if time <= micros(now + CLOCK_SKEW)), default=0)
    return max(0, math.ceil((newest + micros(period) - micros(now)) / 1e6))


def _inflate(body: bytes, limit: int) -> bytes:
    stream = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
    try:
        inflated = stream.decompress(body, limit + 1)
    except zlib.error as error:
        raise PayloadError(f"The body is not valid gzip: {error}.") from None
    if len(inflated) > limit:
        raise Refusal(
            refused(413, "too_large", f"The body inflates past the limit of {limit} bytes.")
        )
    if not stream.eof or stream.unused_data:
        raise PayloadError("The body is not one whole gzip stream.")
    return inflated
