"""The declaration of a sender."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tarry.senders.fields import Expression
from tarry.senders.messages import Reply, Request
from tarry.senders.schemes import Scheme

# Takes a request and its parsed body to the events in it, or to None if it is a single event.
Split = Callable[[Request, Any], list[Any] | None]
# Answers a request that comes before any secret is shared. It also gets the verify token.
Greeting = Callable[[Request, str | None], Reply | None]
# Answers an authentic request that is no event. It also gets the parsed body and a signer.
Challenge = Callable[[Any, Callable[[Sequence[bytes]], bytes]], Reply | None]


@dataclass(frozen=True, kw_only=True)
class Sender:
    scheme: Scheme
    id: Expression | None = None
    # Used where `id` finds nothing.
    spare_id: Expression | None = None
    type: Expression | None = None
    entity: Expression | None = None
    created_at: Expression | None = None
    # Whether a time without a zone is known to be UTC.
    utc: bool = False
    # Top-level fields that change between deliveries, left out of an ID derived from content.
    volatile: tuple[str, ...] = ()
    keep_headers: tuple[str, ...] = ()
    split: Split | None = None
    # Whether `split` drops what surrounds the items.
    bare_items: bool = False
    greeting: Greeting | None = None
    challenge: Challenge | None = None
    # Seconds that it waits for a reply, and seconds for which it resends after a 503.
    window: float = 10.0
    retries: float = 0.0
    accepted: Reply = Reply()  # noqa: RUF009 (never changed)
    # It would resend a body that got 400, and hold back the events behind it.
    blocks_on_error: bool = False
    # For senders whose body must be parsed before it is known to be authentic.
    max_body: int | None = None

    @property
    def credential_headers(self) -> set[str]:
        """Never kept, whatever `keep_headers` says."""
        common = {"authorization", "proxy-authorization", "cookie", "x-api-key", "x-gitlab-token"}
        return common.union(self.scheme.credential_headers)
