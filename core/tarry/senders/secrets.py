"""Reads a source's secrets. Only those who use one need to have it."""

import os
import re
from collections.abc import Iterator
from typing import Any

from tarry.config import Settings
from tarry.errors import ConfigError
from tarry.senders.settings import source_named

_USUAL_NAME = re.compile(r"_*[A-Z][A-Z0-9]{0,19}(_[A-Z0-9]{0,20})*")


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


def load_api_token(settings: Settings, source: str) -> str:
    section, key = source_named(settings, source), f"sources.{source}.api_token"
    return load_secret(settings, key, env=section.api_token_env, file=section.api_token_file)


def load_secret(settings: Settings, key: str, *, env: str | None, file: str | None) -> str:
    """What the settings `<key>_file` or `<key>_env` point to."""
    if file:
        return _from_file(settings, f"{key}_file", file)
    return _from_environment(settings, f"{key}_env", env or "")


def _secrets(settings: Settings, source: str) -> Iterator[tuple[str, str]]:
    section, key = settings.sources[source], f"sources.{source}.secret"
    for name in section.secret_env:
        yield f"{key}_env: {name}", _from_environment(settings, f"{key}_env", name)
    for name in section.secret_file:
        yield f"{key}_file: {name}", _from_file(settings, f"{key}_file", name)


def _from_file(settings: Settings, key: str, name: str) -> str:
    path = settings.directory / name
    place = f"{key}: {path}"
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except OSError as error:
        raise ConfigError(f"{place}: {error.strerror}. Put the secret there.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{place} is not UTF-8 text. Save it as UTF-8.") from None
    if len(secrets := list(filter(None, lines))) != 1:
        raise ConfigError(f"{place} must hold the secret, on one line, and nothing else.")
    return secrets[0]


def _from_environment(settings: Settings, key: str, name: str) -> str:
    if secret := os.environ.get(name, "").strip():
        return secret
    # What does not look like a variable's name may be the secret, pasted in its place.
    shown = name if _USUAL_NAME.fullmatch(name) else "that it names"
    raise ConfigError(
        f"{key}: the environment variable {shown} is not set, or is empty. Set it to the "
        f"secret, in the environment or in {settings.directory / '.env'}."
    )
