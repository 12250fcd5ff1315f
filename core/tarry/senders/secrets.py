"""Reads a source's secrets. Only ingest and `tarry send` need them."""

import os
from collections.abc import Iterator
from typing import Any

from tarry.config import Settings
from tarry.errors import ConfigError
from tarry.senders.settings import source_named


def load_keys(settings: Settings, source: str) -> list[Any]:
    """The source's secrets, in the order given and in the form that its scheme takes."""
    scheme = source_named(settings, source).sender.scheme
    keys = []
    for place, secret in _secrets(settings, source):
        try:
            keys.append(scheme.load(secret))
        except ValueError:
            raise ConfigError(
                f"{place} does not hold a secret of this provider. It should be "
                f"{scheme.secret_form}: copy it again from the sender."
            ) from None
    return keys


def load_verify_token(settings: Settings, source: str) -> str | None:
    name = source_named(settings, source).verify_token_env
    return _from_environment(settings, f"sources.{source}.verify_token_env", name) if name else None


def _secrets(settings: Settings, source: str) -> Iterator[tuple[str, str]]:
    section = settings.sources[source]
    for name in section.secret_env:
        key = f"sources.{source}.secret_env"
        yield f"{key}: {name}", _from_environment(settings, key, name)
    for name in section.secret_file:
        path = settings.directory / name
        place = f"sources.{source}.secret_file: {path}"
        try:
            lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
        except OSError as error:
            raise ConfigError(f"{place}: {error.strerror}. Put the secret there.") from None
        except UnicodeDecodeError:
            raise ConfigError(f"{place} is not UTF-8 text. Save it as UTF-8.") from None
        if len(secrets := list(filter(None, lines))) != 1:
            raise ConfigError(f"{place} must hold the secret, on one line, and nothing else.")
        yield place, secrets[0]


def _from_environment(settings: Settings, key: str, name: str) -> str:
    if secret := os.environ.get(name, "").strip():
        return secret
    raise ConfigError(
        f"{key}: the environment variable {name} is not set, or is empty. Set it to the sender's "
        f"secret, in the environment or in {settings.directory / '.env'}."
    )
