"""`tarry init`: the files of a new project."""

import base64
import os
import secrets
from pathlib import Path

from dotenv import dotenv_values

from tarry.config import DEV_DIRECTORY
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


def create_project(directory: Path) -> list[Path]:
    """Overwrites nothing: `.env` and `.gitignore` are added to. Returns the files written."""
    files = {directory / "tarry.toml": _SETTINGS, directory / "automations.py": _AUTOMATIONS}
    for path in (*files, directory / "automations"):
        if path.exists():
            raise TarryError(f"{path} exists already. Name a new directory: `tarry init NAME`.")
    ignore, env = directory / ".gitignore", directory / ".env"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        # First, so that the secret never lies where git would take it.
        _add_lines(ignore, [".env", f"{DEV_DIRECTORY}/", "__pycache__/"], mode=0o666)
        if not dotenv_values(env, encoding="utf-8-sig").get(_SECRET_NAME):
            secret = base64.b64encode(secrets.token_bytes(32)).decode()
            _add_lines(env, [f"{_SECRET_NAME}=whsec_{secret}"], mode=0o600)
        for path, text in files.items():
            path.write_text(text)
    except OSError as error:
        raise TarryError(
            f"Cannot write {error.filename}: {error.strerror}. Name another directory."
        ) from None
    except UnicodeDecodeError:
        raise TarryError(f"{env} is not UTF-8 text. Save it as UTF-8.") from None
    return [*files, env, ignore]


def _add_lines(path: Path, lines: list[str], mode: int) -> None:
    with open(path, "ab+", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.seek(0)
        present = file.read()
        if present and not present.endswith(b"\n"):
            file.write(b"\n")
        missing = [line for line in map(str.encode, lines) if line not in present.splitlines()]
        file.writelines(line + b"\n" for line in missing)
