"""The console's token, and the link that `tarry dev` and a terminal are given."""

import secrets
from pathlib import Path

from tarry.config import DEV_DIRECTORY, Settings
from tarry.errors import ConfigError
from tarry.senders.secrets import load_secret
from tarry_ops.send import local_url

_SHORTEST = 16
_GENERATED = Path(DEV_DIRECTORY, "console.token")


def load_token(settings: Settings) -> str:
    """The configured one, or else one that is generated once and kept in the project."""
    env, file = settings.console.token_env, settings.console.token_file
    if env and file:
        raise ConfigError("console.token_env and console.token_file are both set. Remove one.")
    token = load_secret(settings, "console.token", env=env, file=file or _generated(settings))
    if len(token) < _SHORTEST:
        raise ConfigError(
            f"The console's token has fewer than {_SHORTEST} characters, so it could be guessed. "
            "Make one with: openssl rand -hex 24"
        )
    return token


def invitation(settings: Settings, port: int, *, private: bool) -> str:
    """How to get in. It holds the token only if that is generated, and the output is `private`."""
    url = local_url(settings.console.host, port)
    if settings.console.token_env or settings.console.token_file:
        return url
    if private:
        return f"{url}/?token={load_token(settings)}"
    return f"{url} (its token is in {settings.directory / _GENERATED})"


def _generated(settings: Settings) -> str | None:
    if settings.console.token_env:
        return None
    path = settings.directory / _GENERATED
    try:
        if not path.exists() or not path.stat().st_size:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            (path.parent / ".gitignore").write_text("*\n")
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(24) + "\n")
    except OSError as error:
        raise ConfigError(
            f"The console needs a token, and cannot keep one in {path}: {error.strerror}. "
            "Set console.token_env or console.token_file."
        ) from None
    return str(path)
