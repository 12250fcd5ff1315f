"""The client settings for TLS, SASL and OAuth."""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tarry.config import Settings
from tarry.errors import ConfigError, TarryError
from tarry.logs import log
from tarry.modules import import_all

# Any time in milliseconds lies beyond this many seconds.
_LATEST_EXPIRY = 1e11


class NoToken(TarryError):
    """The token function failed. It may work later."""


def secured(settings: Settings) -> dict[str, Any]:
    """The user's librdkafka settings, with the protocol that they imply."""
    given: dict[str, Any] = dict(settings.kafka.librdkafka)
    for key, value in given.items():
        if key.startswith("ssl.") and key.endswith(".location") and value != "probe":
            path = settings.directory / value
            if not path.exists():
                raise ConfigError(f"kafka.{key}: there is no file {path}. Fix the path.")
            given[key] = str(path)
    if mechanism := given.pop("sasl.mechanisms", given.get("sasl.mechanism")):
        given["sasl.mechanism"] = mechanism.upper()

    tokens = None
    if settings.kafka.oauth_cb:
        tokens = _tokens(settings.directory, settings.kafka.oauth_cb)
        given.setdefault("sasl.mechanism", "OAUTHBEARER")
        if given["sasl.mechanism"] != "OAUTHBEARER":
            raise ConfigError("kafka.oauth_cb is for OAUTHBEARER. Remove it, or sasl.mechanism.")
    if "sasl.username" in given and "sasl.mechanism" not in given:
        raise ConfigError("Set kafka.sasl.mechanism to SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN.")

    # Left to itself, librdkafka would ignore the credentials and speak in the clear.
    if any(key.startswith("sasl.") for key in given):
        given.setdefault("security.protocol", "SASL_SSL")
    elif any(key.startswith("ssl.") for key in given):
        given.setdefault("security.protocol", "SSL")

    if tokens:
        # The client would wait ten seconds for a token, and then not say why it got none.
        tokens.current(given.get("sasl.oauthbearer.config"))
        given["oauth_cb"] = tokens.refresh
    return given


class _Tokens:
    """Calls the user's function, and shares its token among the process's many clients."""

    def __init__(self, name: str, fetch: Callable[[str | None], Any]) -> None:
        self._name = name
        self._fetch = fetch
        self._token: tuple[Any, ...] = ()
        self._stale_at = 0.0

    def current(self, config: str | None) -> tuple[Any, ...]:
        if time.time() >= self._stale_at:
            self._token = self._fetch_valid(config)
            # A client asks again after 80% of the time that is left, and must then get a new one.
            self._stale_at = (time.time() + self._token[1]) / 2
        return self._token

    def refresh(self, config: str | None) -> tuple[Any, ...]:
        """For the client's own thread, which swallows an error and asks again later."""
        try:
            return self.current(config)
        except TarryError as error:
            log.warning("no new token for Kafka", error=str(error))
            raise

    def _fetch_valid(self, config: str | None) -> tuple[Any, ...]:
        try:
            result = self._fetch(config)
        except Exception as error:
            raise NoToken(
                f"kafka.oauth_cb: {self._name} raised {type(error).__name__}: {error}. Fix it, or "
                "check the service that it asks for tokens."
            ) from None
        match result:
            case (str(token), int(expiry) | float(expiry), *rest) if (
                time.time() < expiry < _LATEST_EXPIRY
            ):
                return (token, float(expiry), *rest)
        raise ConfigError(
            f"kafka.oauth_cb: {self._name} must return (token, expiry), where expiry is a future "
            "time in seconds since 1970, as time.time() counts."
        )


@functools.cache
def _tokens(directory: Path, name: str) -> _Tokens:
    module, _, function = name.partition(":")
    fetch = getattr(import_all(directory, [module])[0], function, None) if module else None
    if not callable(fetch):
        raise ConfigError(f"kafka.oauth_cb: {name!r} names no function. Write 'module:function'.")
    return _Tokens(name, fetch)
