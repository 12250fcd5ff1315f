"""Access tokens, and whose they are."""

import asyncio
import time
from base64 import b64encode, urlsafe_b64decode, urlsafe_b64encode
from typing import Any

import msgspec

from tarry.config import Settings
from tarry.effects.transport import HttpError, Request, Transport
from tarry.errors import ConfigError, NotDone, Unavailable
from tarry.payload import FORM
from tarry.senders.secrets import load_api_token

_TIMEOUT = 10.0
# A token is renewed this long before it expires, so that it outlasts the call that carries it.
_MARGIN = 60.0


class NoToken(Unavailable, NotDone):
    """Nothing was sent. No event is at fault, so the automation pauses and spares its attempts."""


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float


class _Principal(msgspec.Struct):
    id: str


class _Claims(msgspec.Struct):
    principal: _Principal


class Tokens:
    def __init__(self, settings: Settings, source: str) -> None:
        self._settings = settings
        self._source = source
        self._url = f"{settings.sources[source].api_url}/services/mtm/v1/oauth2/token"
        self._lock = asyncio.Lock()
        self._token = ""
        self._renew_at = float("-inf")
        # Every user that a token was issued to: a new API token may belong to another one.
        self.users: set[str] = set()

    async def get(self, transport: Transport, *, refused: str | None = None) -> str:
        """The cached token, unless it is about to expire or is the one that was `refused`."""
        async with self._lock:
            if self._token == refused or time.monotonic() >= self._renew_at:
                self._renew_at = float("-inf")
                grant = await self._exchange(transport)
                self._token = grant.access_token
                self._renew_at = time.monotonic() + grant.expires_in - _MARGIN
                self.users.update(_user_in(self._token))
            return self._token

    async def _exchange(self, transport: Transport) -> _Grant:
        place = f"sources.{self._source}"
        try:
            secret = b64encode(f"apitoken:{load_api_token(self._settings, self._source)}".encode())
            headers = {"authorization": f"Basic {secret.decode()}", "content-type": FORM}
            request = Request(
                "POST", self._url, headers, b"grant_type=client_credentials", _TIMEOUT
            )
            response = await transport(request)
        except (ConfigError, HttpError) as error:
            raise NoToken(f"No access token for LeanIX. {error}") from None
        if response.status == 401:
            raise NoToken(
                f"LeanIX refused the API token of {place}. It may have expired or been replaced: "
                "give the technical user a new one."
            )
        if response.status != 200:
            problem = f"{request.label} answered {response.status}"
            raise NoToken(f"No access token for LeanIX. {problem}") from HttpError(
                problem, response
            )
        try:
            return msgspec.json.decode(response.body, type=_Grant)
        except ValueError:
            raise NoToken(f"{request.label} gave no access token. Check {place}.api_url.") from None


def fake_token(user_id: str = "technical-user") -> dict[str, Any]:
    """For tests: the JSON with which LeanIX's token endpoint answers this user."""
    claims = urlsafe_b64encode(msgspec.json.encode(_Claims(_Principal(user_id)))).decode()
    return {"access_token": f"e30.{claims.rstrip('=')}.", "expires_in": 3599}


def _user_in(token: str) -> list[str]:
    # The token came straight from its issuer, so its signature needs no check.
    try:
        claims = urlsafe_b64decode(token.split(".")[1] + "==")
        return [msgspec.json.decode(claims, type=_Claims).principal.id]
    except (IndexError, ValueError):
        return []
