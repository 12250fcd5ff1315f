"""What a process's calls to one workspace share: the token and the rate limit."""

import asyncio
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from tarry.config import Settings
from tarry.effects.host import Host
from tarry.effects.transport import HttpError, Request, Response, Transport
from tarry.errors import ConfigError, NotDone, RetryLater
from tarry.leanix.tokens import Tokens
from tarry.senders.settings import source_named
from tarry.units import interval_of

Data = dict[str, Any]
Variables = Mapping[str, Any]

# With its burst, this stays under LeanIX's 1800 in any minute.
DEFAULT_RATE = "1500/m"
_BURST = 4.0
# LeanIX counts by the minute, and may not say how long to wait.
_LIMIT_WINDOW = 60.0
_LONGEST_PAUSE = 3600.0
_TIMEOUT = 30.0

# A worker has one transport and so has each test's pipeline, which must not share a token.
_sessions: WeakKeyDictionary[Transport, dict[str, "Session"]] = WeakKeyDictionary()


class GraphQLError(NotDone):
    """LeanIX answered 200 with `errors`. `data` is what came with them, if anything."""

    def __init__(self, errors: list[Data], data: Data | None = None) -> None:
        self.errors = errors
        self.data = data
        super().__init__("; ".join(f"{_type_of(e)}: {e.get('message')}" for e in errors))


class RevisionClash(GraphQLError):
    """The Fact Sheet has changed since the revision that the write named."""


class _Reply(msgspec.Struct):
    data: Data | None = None
    errors: list[Data] | None = None


class Session:
    def __init__(self, settings: Settings, source: str) -> None:
        section = source_named(settings, source)
        if section.api_url is None:
            raise ConfigError(
                f"The source {source!r} has no LeanIX API. Give it api_url and api_token_env, or "
                "name a source that has them: leanix.client(ctx, source=...)."
            )
        self.tokens = Tokens(settings, source)
        self._url = f"{section.api_url}/services/pathfinder/v1/graphql"
        self._interval = interval_of(section.api_rate or DEFAULT_RATE)
        self._next_turn = float("-inf")
        self._limited_until = float("-inf")

    async def wait_for_turn(self, host: Host) -> None:
        """A wait that would eat into the handler's timeout goes back to the scheduler."""
        now = time.monotonic()
        turn = max(self._next_turn, now - _BURST)
        if turn - now > host.timeout / 4:
            raise RetryLater(timedelta(seconds=turn - now))
        self._next_turn = turn + self._interval
        if turn > now:
            await asyncio.sleep(turn - now)
        if (limited := self._limited_until - host.now()) > 0:
            raise RetryLater(timedelta(seconds=limited))
        await self.tokens.get(host.transport)

    async def call(self, host: Host, document: str, variables: Variables) -> Data:
        body = msgspec.json.encode({"query": document, "variables": dict(variables)})
        token = None
        for _ in range(2):
            token = await self.tokens.get(host.transport, refused=token)
            headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
            request = Request("POST", self._url, headers, body, _TIMEOUT)
            await host.confirm()
            response = await host.transport(request)
            if response.status != 401:
                break
        if response.status == 200:
            return _data_of(request, response)
        error = HttpError(f"{request.label} answered {response.status}", response)
        if response.status != 429:
            raise error
        pause = min(error.retry_after(host.now()) or _LIMIT_WINDOW, _LONGEST_PAUSE)
        self._limited_until = host.now() + pause
        raise RetryLater(timedelta(seconds=pause)) from error


def session_for(transport: Transport, settings: Settings, source: str) -> Session:
    known = _sessions.setdefault(transport, {})
    if source not in known:
        known[source] = Session(settings, source)
    return known[source]


def _data_of(request: Request, response: Response) -> Data:
    try:
        reply = msgspec.json.decode(response.body, type=_Reply)
    except ValueError:
        reply = _Reply()
    if reply.errors:
        clashed = "REVISION_CLASH" in map(_type_of, reply.errors)
        raise (RevisionClash if clashed else GraphQLError)(reply.errors, reply.data)
    if reply.data is None:
        # Perhaps a proxy's page, which says nothing of what LeanIX did.
        raise HttpError(f"{request.label} answered 200, but not in GraphQL. Check api_url.")
    return reply.data


def _type_of(error: Data) -> str:
    return str((error.get("extensions") or {}).get("errorType") or "ERROR")
