"""`tarry init`: the files of a new project."""

import base64
import os
import secrets
from importlib import resources
from pathlib import Path

from dotenv import dotenv_values

from tarry.config import DEV_DIRECTORY, load_settings
from tarry.errors import TarryError

_SECRET_NAME = "SHOP_SECRET"

_SETTINGS = f"""\
automations = ["automations"]  # modules or packages, beside this file or installed

[sources.shop]  # POST /hooks/shop
provider = "standard"  # or "github", "stripe", "leanix", ...
secret_env = "{_SECRET_NAME}"  # from the environment, or from .env
entity = "data.order_id"  # one order's events run one at a time, in order

# `tarry dev` supplies Kafka and a store. To use your own:
# [kafka]
# bootstrap = "localhost:9092"
# [store]
# url = "postgresql://tarry@localhost/tarry"
"""

_AUTOMATIONS = """\
from tarry import Context, Event, automation


@automation(source="shop")
async def greet(event: Event, ctx: Context) -> None:
    ctx.log.info("hello from your first automation", type=event.type)


@automation(source="shop", types=["order.paid"], grace="5s")
async def thank_customer(event: Event, ctx: Context) -> None:
    ctx.log.info("five seconds have passed since the payment")
"""

_DOCKERFILE = """\
# In a clone of Tarry, build the base first:  docker build -f deploy/Dockerfile -t tarry .
FROM tarry
COPY --chown=tarry . /app
"""

_DOCKERIGNORE = ["**/.env", "**/__pycache__", ".git", ".venv", DEV_DIRECTORY]


def create_project(directory: Path, *, docker: bool = False) -> list[Path]:
    """Overwrites nothing: `.env` and the ignore files are added to. Returns the files written.

    With `docker`, a project that exists already gets only the files for Docker.
    """
    is_new = not (docker and (directory / "tarry.toml").exists())
    texts = {"tarry.toml": _SETTINGS, "automations.py": _AUTOMATIONS} if is_new else {}
    # Python would import the package, and compose read these files, instead of ours.
    rivals = ["automations"] if is_new else []
    if docker:
        texts |= {"Dockerfile": _DOCKERFILE, "docker-compose.yml": _compose_file()}
        rivals += ["compose.yaml", "compose.yml", "docker-compose.yaml"]
    for name in (*texts, *rivals):
        if (path := directory / name).exists():
            raise TarryError(
                f"{path} exists already. Move it, or name a new directory: `tarry init NAME`."
            )
    added = []
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if docker:
            ignored = _DOCKERIGNORE if is_new else _DOCKERIGNORE + _secret_files(directory)
            added += [_add_lines(directory / ".dockerignore", ignored, mode=0o666)]
        if is_new:
            added += _add_secret(directory)
        for name, text in texts.items():
            (directory / name).write_text(text)
    except OSError as error:
        raise TarryError(
            f"Cannot write {error.filename}: {error.strerror}. Name another directory."
        ) from None
    return [*(directory / name for name in texts), *added]


def _add_secret(directory: Path) -> list[Path]:
    ignore, env = directory / ".gitignore", directory / ".env"
    # First, so that the secret never lies where git would take it.
    _add_lines(ignore, [".env", f"{DEV_DIRECTORY}/", "__pycache__/"], mode=0o666)
    try:
        present = dotenv_values(env, encoding="utf-8-sig").get(_SECRET_NAME)
    except UnicodeDecodeError:
        raise TarryError(f"{env} is not UTF-8 text. Save it as UTF-8.") from None
    if not present:
        secret = base64.b64encode(secrets.token_bytes(32)).decode()
        _add_lines(env, [f"{_SECRET_NAME}=whsec_{secret}"], mode=0o600)
    return [env, ignore]


def _secret_files(directory: Path) -> list[str]:
    """An image is copied and published, so these must be mounted instead."""
    settings = load_settings(directory / "tarry.toml")
    names = {name for source in settings.sources.values() for name in source.secret_file}
    names |= {source.api_token_file or "" for source in settings.sources.values()}
    names |= {
        settings.console.token_file or "",
        settings.kafka.librdkafka.get("ssl.key.location", ""),
    }
    return sorted(filter(None, names))


def _compose_file() -> str:
    """Tarry's own compose file, without what only its repository has."""
    text = resources.files("tarry_ops").joinpath("docker-compose.yml").read_text()
    lines = text.partition("\n  # From here on:")[0].splitlines()
    return "".join(f"{line}\n" for line in lines if not line.endswith("# demo"))


def _add_lines(path: Path, lines: list[str], mode: int) -> Path:
    with open(path, "ab+", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.seek(0)
        present = file.read()
        if present and not present.endswith(b"\n"):
            file.write(b"\n")
        missing = [line for line in map(str.encode, lines) if line not in present.splitlines()]
        file.writelines(line + b"\n" for line in missing)
    return path
